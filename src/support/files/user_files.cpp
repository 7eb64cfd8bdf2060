#include "support/files/user_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "support/files/descriptor.hpp"

namespace ringlet {
namespace {

HashKey random_key() {
  HashKey key;
  if (getentropy(key.data(), key.size()) != 0) fail_to("make", "a key", ErrorKind::internal);
  return key;
}

// Empty if the user has no home.
std::filesystem::path state_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return std::filesystem::path(state) / "ringlet";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? std::string(home) + "/.local/state/ringlet" : "";
}

std::optional<HashKey> stored_key() {
  const std::filesystem::path folder = state_folder();
  if (folder.empty()) return {};
  const std::string path = folder / "key";
  HashKey key;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    const Descriptor empty(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  }
  if (stat(path.c_str(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return {};
  }
  if (status.st_size != std::ssize(key)) {
    update_file(path, [&](std::string_view content) {
      // Another process may have been first.
      return std::string(content.size() == key.size() ? content.data() : random_key().data(),
                         key.size());
    });
  }
  const Bytes content = read_file(path, ErrorKind::invalid_input);
  if (content.view.copy(key.data(), key.size()) != key.size()) return {};
  return key;
}

bool is_entry_name(std::string_view name, std::string_view suffix) {
  constexpr size_t digits = 32;
  return name.size() == digits + suffix.size() && name.ends_with(suffix) &&
         name.substr(0, digits).find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

HashKey user_key() {
  static const HashKey passing_key = random_key();
  try {
    return stored_key().value_or(passing_key);
  } catch (const Error&) {
    return passing_key;
  }
}

void evict_entries(const std::string& folder, std::string_view suffix, int64_t limit) {
  struct Entry {
    std::pair<int64_t, int64_t> used;
    int64_t size;
    std::string path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    struct stat status{};
    if (is_entry_name(file->path().filename().native(), suffix) &&
        stat(file->path().c_str(), &status) == 0) {
      entries.push_back(
          {{status.st_atim.tv_sec, status.st_atim.tv_nsec}, status.st_size, file->path()});
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    limit -= entry.size;
    if (limit < 0 && &entry != entries.data()) unlink(entry.path.c_str());
  }
}

// The time of the last change stays, since that tells a reader that the file holds still.
void mark_as_used(const std::string& entry) {
  std::array<timespec, 2> times{{{}, {0, UTIME_OMIT}}};
  clock_gettime(CLOCK_REALTIME, times.data());
  utimensat(AT_FDCWD, entry.c_str(), times.data(), 0);
}

}  // namespace ringlet
