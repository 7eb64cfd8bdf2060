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

// As the deleter of an owner, this type is also what tells mapped memory from any other.
struct Unmap {
  size_t size;
  void operator()(void* address) const { munmap(address, size); }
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
bool write_all(const std::string& path, int flags, std::string_view content) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666));
  if (file.number() < 0) return false;
  while (!content.empty()) {
    const ssize_t count = ::write(file.number(), content.data(), content.size());
    if (count > 0) content.remove_prefix(count);
    if (count < 0 && errno != EINTR) return false;
  }
  return true;
}

}  // namespace

Bytes Bytes::of(std::string content) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {*owner, owner};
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
  return {{static_cast<const char*>(address), size}, std::shared_ptr<void>(address, Unmap{size})};
}

void release_pages(const Tensor& tensor) {
  if (std::get_deleter<Unmap>(tensor.owner) == nullptr || tensor.size() == 0) return;
  std::byte* begin = tensor.data;
  std::byte* end = tensor.data + size_of(tensor.dtype);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size_of(tensor.dtype);
    (reach < 0 ? begin : end) += reach;
  }
  begin -= reinterpret_cast<uintptr_t>(begin) % sysconf(_SC_PAGESIZE);
  madvise(begin, end - begin, MADV_DONTNEED);
}

void write_file(const std::string& path, std::string_view content) {
  constexpr ErrorKind kind = ErrorKind::invalid_input;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    // Renaming would replace the pipe or the device itself.
    if (!write_all(path, 0, content)) fail_to("write", path, errno, kind);
    return;
  }
  static std::atomic<int> serial;
  const std::string temporary = fmt::format("{}.{}-{}.partial", path, getpid(), serial++);
  if (!write_all(temporary, O_CREAT | O_EXCL, content) ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_to("write", path, code, kind);
  }
}

}  // namespace ringlet
