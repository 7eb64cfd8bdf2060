// Replaces a file all at once. The new content goes to a file beside it, which has no name until it
// is complete, where the file system allows that. It is then synced, and renamed over the old one.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <optional>

#include "support/files/checksum.hpp"
#include "support/files/descriptor.hpp"
#include "support/files/files.hpp"

namespace ringlet {
namespace {

[[noreturn]] void fail_to_write(const std::string& path) {
  fail_to("write", path, ErrorKind::invalid_input);
}

// An open file that this writer has to itself, until it is done or its process dies.
class LockedFile {
 public:
  explicit LockedFile(int number) : file_(number) {
    while (file_.is_open() && flock(number, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  // Closing would not be enough, if a forked child has the descriptor too.
  ~LockedFile() {
    if (file_.is_open()) flock(file_.number(), LOCK_UN);
  }

  const Descriptor* operator->() const { return &file_; }

  // The writer that held the lock before may have renamed or removed the file.
  bool is_at(const std::string& path) const {
    struct stat held{};
    struct stat named{};
    return fstat(file_.number(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  }

 private:
  Descriptor file_;
};

// As the system would follow them, but the last may lead to a file that is yet to be made.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int max_links = 40;
  for (int count = 0; count < max_links; ++count) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / next;
  }
  errno = ELOOP;
  fail_to_write(path);
}

void write_pieces(int file, std::span<const Bytes> pieces, const std::string& path) {
  for (const Bytes& piece : pieces) {
    for (std::string_view rest = piece.view; !rest.empty();) {
      const ssize_t count = ::write(file, rest.data(), rest.size());
      if (count > 0) rest.remove_prefix(count);
      if (count < 0 && errno != EINTR) fail_to_write(path);
    }
    release_pages(piece);
  }
}

// The file that will take the place of another. Every writer of one target uses the same partial
// name, in turn, so the next one removes whatever a killed one left there.
class Replacement {
 public:
  Replacement(const std::string& path, mode_t mode)
      : path_(path),
        target_(follow_links(path)),
        folder_(target_.has_parent_path() ? target_.parent_path() : "."),
        partial_(folder_ /
                 fmt::format("ringlet-{:016x}.partial", hash_of(target_.filename().native())[0])) {
    file_.emplace(open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if ((*file_)->is_open() && access(own_link().c_str(), F_OK) == 0) return;
    do {
      file_.emplace(open(partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
      if (!(*file_)->is_open()) clear_partial_name();
    } while (!file_->is_at(partial_));
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (file_->is_at(partial_)) unlink(partial_.c_str());
  }

  int number() const { return (*file_)->number(); }

  void commit() const {
    if (fsync(number()) != 0) fail_to_write(path_);
    while (!file_->is_at(partial_) && linkat(AT_FDCWD, own_link().c_str(), AT_FDCWD,
                                             partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      clear_partial_name();
    }
    if (std::rename(partial_.c_str(), target_.c_str()) != 0) fail_to_write(path_);
    fsync(Descriptor(open(folder_.c_str(), O_RDONLY | O_CLOEXEC)).number());
  }

 private:
  std::string own_link() const { return fmt::format("/proc/self/fd/{}", number()); }

  // After a failure to take the name. Waits for its writer, or removes it if it has none.
  void clear_partial_name() const {
    if (errno != EEXIST) fail_to_write(path_);
    const LockedFile other(open(partial_.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    if (!other->is_open() && errno != ENOENT) fail_to_write(partial_);
    if (other.is_at(partial_) && unlink(partial_.c_str()) != 0) fail_to_write(partial_);
  }

  std::string path_;  // As it was given.
  std::filesystem::path target_, folder_, partial_;
  std::optional<LockedFile> file_;
};

}  // namespace

void write_file(const std::string& path, std::string_view content) {
  write_file(path, std::array{Bytes{content, nullptr}});
}

void write_file(const std::string& path, std::span<const Bytes> pieces,
                const std::function<void()>& before_replacing) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // Renaming would replace the pipe or the device itself.
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.is_open()) fail_to_write(path);
    return write_pieces(file.number(), pieces, path);
  }
  const Replacement file(path, exists ? 0600 : 0666);
  write_pieces(file.number(), pieces, path);
  if (exists) {
    // Only root can keep another user as the owner. What one group was allowed, no other is.
    const bool keeps_group = fchown(file.number(), old.st_uid, old.st_gid) == 0 ||
                             fchown(file.number(), -1, old.st_gid) == 0;
    fchmod(file.number(), old.st_mode & (keeps_group ? 0777 : 0707));
  }
  if (before_replacing) before_replacing();
  file.commit();
}

void update_file(const std::string& path,
                 const std::function<std::string(std::string_view content)>& change) {
  while (true) {
    const LockedFile file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file->is_open()) fail_to_write(path);
    if (!file.is_at(path)) continue;
    return write_file(path, change(read_file(path, ErrorKind::invalid_input).view));
  }
}

}  // namespace ringlet
