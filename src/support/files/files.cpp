#include "support/files/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>

#include "support/files/checksum.hpp"
#include "support/files/descriptor.hpp"
#include "support/files/truncation.hpp"

namespace ringlet {
namespace {

// Reading one byte of a file may map this much around it, so pages are released by the block.
constexpr size_t mapped_block = 2 << 20;
constexpr size_t no_block = -1;

// As the deleter of an owner, this type is also what tells mapped memory from any other.
struct Mapping {
  std::string path;
  struct stat status;  // When it was mapped.
  Checksum sample;
  char* start;
  std::unique_ptr<TruncationGuard> guard;
  size_t lingering = no_block;  // A block whose release is put off. Threads exchange it atomically.

  size_t size() const { return status.st_size; }
  void operator()(void* address) {
    guard.reset();
    munmap(address, size());
  }

  void release(size_t first_block, size_t end_block) const {
    const size_t begin = first_block * mapped_block;
    const size_t end = std::min(end_block * mapped_block, size());
    if (begin < end) madvise(start + begin, end - begin, MADV_DONTNEED);
  }
};

Descriptor open_to_read(const std::string& path, ErrorKind kind, struct stat& status) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_to("read", path, kind);
  if (S_ISDIR(status.st_mode)) fail(kind, "{} is a directory, not a file", quote(path));
  return file;
}

Bytes read_to_end(const Descriptor& file, const struct stat& status, const std::string& path,
                  ErrorKind kind) {
  if (S_ISCHR(status.st_mode)) return {};  // Such as /dev/zero, which has no end.
  std::string content;
  content.reserve(status.st_size);
  std::array<char, 1 << 16> block;
  while (const ssize_t count = ::read(file.number(), block.data(), block.size())) {
    if (count > 0) content.append(block.data(), count);
    if (count < 0 && errno != EINTR) fail_to("read", path, kind);
  }
  return Bytes::of(std::move(content));
}

// A hash of bytes from all over a file. It shows an overwrite that the file's time does not: one by
// `cp -p`, or one under another name.
template <class Read>
Checksum sample_of(size_t size, const Read& read) {
  constexpr size_t places = 128;
  const size_t length = std::min<size_t>(size, 256);
  std::string sample(places * length, 0);
  for (size_t place = 0; place < places; ++place) {
    read(&sample[place * length], length, (size - length) * place / (places - 1));
  }
  return hash_of(sample);
}

bool has_changed(const Bytes& bytes, const Mapping& mapping) {
  struct stat now{};
  const struct stat& then = mapping.status;
  if (stat(mapping.path.c_str(), &now) == 0 && now.st_dev == then.st_dev &&
      now.st_ino == then.st_ino) {
    if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
      return true;
    }
    if (now.st_ctim.tv_sec == then.st_ctim.tv_sec && now.st_ctim.tv_nsec == then.st_ctim.tv_nsec) {
      return mapping.guard->has_tripped();
    }
  }
  const Checksum sample = sample_of(mapping.size(), [&](char* to, size_t length, size_t offset) {
    std::memcpy(to, mapping.start + offset, length);
    release_pages(Bytes{{mapping.start + offset, length}, bytes.owner});
  });
  return sample != mapping.sample || mapping.guard->has_tripped();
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

Bytes read_file(const std::string& path, ErrorKind kind) {
  struct stat status{};
  const Descriptor file = open_to_read(path, kind, status);
  return read_to_end(file, status, path, kind);
}

Bytes map_file(const std::string& path, ErrorKind kind) {
  struct stat status{};
  const Descriptor file = open_to_read(path, kind, status);
  if (!S_ISREG(status.st_mode)) return read_to_end(file, status, path, kind);
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  const Checksum sample = sample_of(size, [&](char* to, size_t length, size_t offset) {
    if (pread(file.number(), to, length, static_cast<off_t>(offset)) < 0)
      fail_to("read", path, kind);
  });
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to("map", path, kind);
  char* const start = static_cast<char*>(address);
  Mapping mapping{std::filesystem::absolute(path), status, sample, start,
                  std::make_unique<TruncationGuard>(start, size)};
  return {{start, size}, std::shared_ptr<void>(address, std::move(mapping))};
}

const std::string* mapped_path(const Bytes& bytes) {
  const auto* mapping = std::get_deleter<Mapping>(bytes.owner);
  return mapping != nullptr ? &mapping->path : nullptr;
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
  if (mapping == nullptr || !has_changed(bytes, *mapping)) return;
  fail(ErrorKind::invalid_model, "{} has been overwritten since it was loaded; load it again",
       quote(mapping->path));
}

}  // namespace ringlet
