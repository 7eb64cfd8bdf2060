// Small pieces for taking text and binary files apart.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace ringlet::tools {

inline std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

// The trimmed pieces between any of the separators. The text may end with a separator.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!trim(text).empty()) {
    const size_t end = text.find_first_of(separators);
    pieces.push_back(trim(text.substr(0, end)));
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  }
  return pieces;
}

// Nothing, unless the whole text is one number that T can hold.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

inline std::string_view bytes_at(std::string_view file, uint64_t offset, uint64_t count) {
  if (offset > file.size() || count > file.size() - offset) {
    fail(ErrorKind::invalid_input, "it is cut short");
  }
  return file.substr(offset, count);
}

template <class T>
T read_at(std::string_view file, uint64_t offset) {
  T value;
  bytes_at(file, offset, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

// Gives what `read` gives. If that fails, the error names the file.
template <class Read>
auto reading(std::string_view path, const Read& read) {
  try {
    return read();
  } catch (const std::exception& error) {
    fail(ErrorKind::invalid_input, "cannot read {}: {}", quote(path), error.what());
  }
}

}  // namespace ringlet::tools
