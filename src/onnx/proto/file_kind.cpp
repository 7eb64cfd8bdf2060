#include "onnx/proto/file_kind.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace ringlet::onnx {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

constexpr auto signatures = std::to_array<Signature>({
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint; export the model to ONNX first"},
    {0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX first"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX first"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {4, "\0\0\0\0{\""sv, "a safetensors file, which holds weights but no graph"},
});

// The first few characters after any white space, in lower case.
std::string opening_of(std::string_view content) {
  constexpr size_t length = 64;
  std::string text(content.substr(0, length));
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return text;
}

bool is_text(std::string_view content) {
  constexpr size_t sample = 512;
  return std::ranges::all_of(content.substr(0, sample),
                             [](uint8_t byte) { return byte >= ' ' || std::isspace(byte) != 0; });
}

}  // namespace

std::optional<std::string_view> placeholder_kind(std::string_view content) {
  const std::string opening = opening_of(content);
  if (opening.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; run `git lfs pull` to fetch the real file";
  }
  if (opening.starts_with("<!doctype html") || opening.starts_with("<html")) {
    return "an HTML page; the download probably saved a web page in place of the file";
  }
  return std::nullopt;
}

std::optional<std::string_view> foreign_file_kind(std::string_view content) {
  if (content.empty()) return "empty";
  if (const auto kind = placeholder_kind(content)) return kind;
  for (const auto& [offset, bytes, kind] : signatures) {
    if (offset < content.size() && content.substr(offset).starts_with(bytes)) return kind;
  }
  if (is_text(content)) return "text, and a model is binary";
  return std::nullopt;
}

}  // namespace ringlet::onnx
