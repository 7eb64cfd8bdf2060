#include "support/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace ringlet {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

// Reading one byte of a file may map this much around it, so pages are released by the block.
constexpr size_t mapped_block = 2 << 20;
constexpr size_t no_block = -1;

// As the deleter of an owner, this type is also what tells mapped memory from any other.
struct Mapping {
  std::string path;
  struct stat status;  // When it was mapped.
  char* start;
  size_t lingering = no_block;  // A block whose release is put off. Threads exchange it atomically.

  size_t size() const { return status.st_size; }
  void operator()(void* address) const { munmap(address, size()); }

  void release(size_t first_block, size_t end_block) const {
    const size_t begin = first_block * mapped_block;
    const size_t end = std::min(end_block * mapped_block, size());
    if (begin < end) madvise(start + begin, end - begin, MADV_DONTNEED);
  }
};

[[noreturn]] void fail_to(std::string_view verb, const std::string& path, int code,
                          ErrorKind kind) {
  fail(kind, "cannot {} {}: {}", verb, quote(path), std::generic_category().message(code));
}

Bytes read_stream(const Descriptor& file, const std::string& path, ErrorKind kind) {
  std::string content;
  std::array<char, 1 << 16> block;
  while (const ssize_t count = ::read(file.number(), block.data(), block.size())) {
    if (count > 0) content.append(block.data(), count);
    if (count < 0 && errno != EINTR) fail_to("read", path, errno, kind);
  }
  return Bytes::of(std::move(content));
}

// On failure, errno says why.
bool write_all(const std::string& path, int flags, std::span<const Bytes> pieces) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666));
  if (file.number() < 0) return false;
  for (const Bytes& piece : pieces) {
    for (std::string_view rest = piece.view; !rest.empty();) {
      const ssize_t count = ::write(file.number(), rest.data(), rest.size());
      if (count > 0) rest.remove_prefix(count);
      if (count < 0 && errno != EINTR) return false;
    }
    release_pages(piece);
  }
  return true;
}

}  // namespace

Bytes Bytes::of(std::string content) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {*owner, owner};
}

Bytes Bytes::copy_of(std::string_view content) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(std::ssize(content));
  auto* const copy = reinterpret_cast<char*>(memory.get());
  return {{copy, content.copy(copy, content.size())}, memory};
}

Bytes Bytes::spanned_by(const Tensor& tensor) {
  const char* begin = tensor.as<char>();
  if (tensor.size() == 0) return {{begin, begin}, tensor.owner};
  const char* end = begin + size_of(tensor.dtype);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size_of(tensor.dtype);
    (reach < 0 ? begin : end) += reach;
  }
  return {{begin, end}, tensor.owner};
}

Bytes map_file(const std::string& path, ErrorKind kind) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_to("read", path, errno, kind);
  if (S_ISDIR(status.st_mode)) fail(kind, "{} is a directory, not a file", quote(path));
  if (S_ISFIFO(status.st_mode)) return read_stream(file, path, kind);
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to("map", path, errno, kind);
  char* const start = static_cast<char*>(address);
  return {{start, size}, std::shared_ptr<void>(address, Mapping{path, status, start})};
}

void release_pages(const Bytes& bytes) {
  auto* mapping = std::get_deleter<Mapping>(bytes.owner);
  if (mapping == nullptr || bytes.view.empty()) return;
  const size_t offset = bytes.view.data() - mapping->start;
  const size_t last = (offset + bytes.view.size() - 1) / mapped_block;
  // A small piece's neighbours are usually read next, and each would fault its block in again.
  const bool lingers = bytes.view.size() < std::min(mapped_block, mapping->size());
  const size_t earlier = std::atomic_ref(mapping->lingering).exchange(lingers ? last : no_block);
  if (earlier != no_block && earlier != last) mapping->release(earlier, earlier + 1);
  mapping->release(offset / mapped_block, lingers ? last : last + 1);
}

void release_pages(const Tensor& tensor) { release_pages(Bytes::spanned_by(tensor)); }

void require_unchanged(const Bytes& bytes) {
  const auto* mapping = std::get_deleter<Mapping>(bytes.owner);
  struct stat now{};
  if (mapping == nullptr || stat(mapping->path.c_str(), &now) != 0) return;
  const struct stat& then = mapping->status;
  if (now.st_dev != then.st_dev || now.st_ino != then.st_ino) return;
  if (now.st_size == then.st_size && now.st_mtim.tv_sec == then.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == then.st_mtim.tv_nsec) {
    return;
  }
  fail(ErrorKind::invalid_model, "{} has been overwritten since it was loaded; load it again",
       quote(mapping->path));
}

void write_file(const std::string& path, std::string_view content) {
  write_file(path, std::array{Bytes{content, nullptr}});
}

void write_file(const std::string& path, std::span<const Bytes> pieces) {
  constexpr ErrorKind kind = ErrorKind::invalid_input;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    // Renaming would replace the pipe or the device itself.
    if (!write_all(path, 0, pieces)) fail_to("write", path, errno, kind);
    return;
  }
  // Not the process's number, which containers that share a folder have in common.
  const std::string temporary = fmt::format("{}.{:08x}.partial", path, std::random_device()());
  if (!write_all(temporary, O_CREAT | O_EXCL, pieces) ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_to("write", path, code, kind);
  }
}

}  // namespace ringlet
