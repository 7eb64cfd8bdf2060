// Reading files by mapping them, and writing them so that nothing is lost.
#pragma once

#include <functional>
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

// Each throws an error of the given kind that names the path and the cause.
Bytes read_file(const std::string& path, ErrorKind kind);
// What is read from a mapping can be relied on only once require_unchanged() has passed.
Bytes map_file(const std::string& path, ErrorKind kind);

// The absolute path of the file that the bytes are mapped from, or null if they are in memory.
const std::string* mapped_path(const Bytes& bytes);

// If these lie in a mapped file, stops counting the pages around them as this process's memory, at
// once or at the next call. They stay readable: the system reads the file again.
void release_pages(const Bytes& bytes);
void release_pages(const Tensor& tensor);

// Throws if the bytes are mapped from a file that has since been overwritten in place.
void require_unchanged(const Bytes& bytes);

// Each replaces the file all at once, so what maps the old one keeps it. The file keeps its mode,
// and a symbolic link to it stays a link.
void write_file(const std::string& path, std::string_view content);
void write_file(const std::string& path, std::span<const Bytes> pieces,
                const std::function<void()>& before_replacing = {});
// The same, from the file's content, which is empty if it is new. Processes take turns.
void update_file(const std::string& path,
                 const std::function<std::string(std::string_view content)>& change);

}  // namespace ringlet
