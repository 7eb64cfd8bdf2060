// Reading files by mapping them, and writing them so that nothing is lost.
#pragma once

#include <memory>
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
};

// Throws an error of the given kind that names the path and the cause.
Bytes map_file(const std::string& path, ErrorKind kind);

// If the tensor lies in a mapped file, stops counting its pages as this process's memory.
// It stays readable: the system reads the file again.
void release_pages(const Tensor& tensor);

// Writes to a temporary name beside `path`, and renames.
void write_file(const std::string& path, std::string_view content);

}  // namespace ringlet
