// Reading files by mapping them, and writing them so that nothing is lost.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet {

// Read-only bytes, and whatever keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes of(std::string content);
  static Bytes copy_of(std::string_view content);  // Aligned to a cache line.
  // From the tensor's lowest element to its highest, with any gaps between them.
  static Bytes spanned_by(const Tensor& tensor);
};

// Throws an error of the given kind that names the path and the cause.
Bytes map_file(const std::string& path, ErrorKind kind);

// If these lie in a mapped file, stops counting the pages around them as this process's memory, at
// once or at the next call. They stay readable: the system reads the file again.
void release_pages(const Bytes& bytes);
void release_pages(const Tensor& tensor);

// Throws if the bytes are mapped from a file that has since been overwritten in place.
void require_unchanged(const Bytes& bytes);

// Each writes to a temporary name beside `path`, and renames, so what maps the old file keeps it.
void write_file(const std::string& path, std::string_view content);
void write_file(const std::string& path, std::span<const Bytes> pieces);

}  // namespace ringlet
