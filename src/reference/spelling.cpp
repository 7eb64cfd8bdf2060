#include "reference/spelling.hpp"

#include <charconv>
#include <cmath>

#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::reference {
namespace {

template <class T>
bool read_whole(std::string_view text, T& value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end;
}

}  // namespace

std::string_view spell_number(DType dtype, const void* element, Spelling& room) {
  const auto whole = [&](auto number) {
    return std::string_view(room.data(), std::to_chars(room.begin(), room.end(), number).ptr);
  };
  const auto real = [&](auto number) {
    return std::string_view(room.data(), fmt::format_to(room.data(), "{}", number));
  };
  if (dtype == DType::u64) return whole(static_cast<uint64_t>(load_integer(dtype, element)));
  if (!is_float(dtype)) return whole(load_integer(dtype, element));
  const double value = load_real(dtype, element);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return dtype == DType::f64 ? real(value) : real(static_cast<float>(value));
}

void read_number(std::string_view text, DType dtype, void* element) {
  const std::string_view number = text.starts_with('+') ? text.substr(1) : text;
  if (is_integer(dtype)) {
    if (int64_t value = 0; read_whole(number, value)) return store_integer(dtype, element, value);
    if (uint64_t value = 0; read_whole(number, value)) {
      return store_integer(dtype, element, static_cast<int64_t>(value));
    }
  }
  if (double value = 0; read_whole(number, value)) return store_real(dtype, element, value);
  fail(ErrorKind::run_error, "cannot read {} as a number", quote(text));
}

}  // namespace ringlet::reference
