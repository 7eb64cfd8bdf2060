// Recognises the files that people mistake for a model or its weights.
#pragma once

#include <optional>
#include <string_view>

namespace ringlet::onnx {

// What the content is, to follow "it is", if that is plainly not an ONNX model.
std::optional<std::string_view> foreign_file_kind(std::string_view content);

// The same, but only for what a failed download leaves in place of any file.
std::optional<std::string_view> placeholder_kind(std::string_view content);

}  // namespace ringlet::onnx
