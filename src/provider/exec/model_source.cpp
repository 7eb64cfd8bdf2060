#include "provider/exec/model_source.hpp"

#include <sys/stat.h>

#include <chrono>
#include <set>

namespace ringlet::provider {
namespace {

// Writing, renaming and linking all set a file's ctime, which no copy can preserve.
int64_t changed_at(const struct stat& status) {
  return status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
}

// Finds them by how protobuf writes the key "location" of external data, and its value's length.
std::set<std::string> data_locations(std::string_view model) {
  constexpr std::string_view key = "\x0a\x08location\x12";
  std::set<std::string> locations;
  for (size_t found = 0; (found = model.find(key)) != std::string_view::npos;) {
    model.remove_prefix(found + key.size());
    if (model.size() < 2) break;
    const auto byte = [&](size_t index) -> size_t { return static_cast<uint8_t>(model[index]); };
    const bool is_long = byte(0) >= 0x80;
    locations.emplace(is_long ? model.substr(2, byte(0) - 0x80 + (byte(1) << 7))
                              : model.substr(1, byte(0)));
  }
  return locations;
}

}  // namespace

ModelSource::ModelSource(const GivenModel& model, const std::string& data_folder)
    : path_(model.path != nullptr ? std::filesystem::absolute(model.path) : ""),
      bytes_(Bytes::of(std::string(model.bytes))),
      data_folder_(!data_folder.empty() ? data_folder
                   : path_.empty()      ? "."
                                        : path_.parent_path().string()),
      stamp_(stamp_of(path_)),
      folder_stamp_(stamp_of(data_folder_)),
      loaded_at_(std::chrono::system_clock::now().time_since_epoch() /
                 std::chrono::nanoseconds(1)) {}

ModelSource::Stamp ModelSource::stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  const bool is_folder = S_ISDIR(status.st_mode);
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino),
          is_folder ? 0 : status.st_size, is_folder ? 0 : changed_at(status)};
}

bool ModelSource::is_newer(const std::filesystem::path& location) const {
  if (stamp_of(data_folder_) != folder_stamp_) return true;
  struct stat status{};
  std::filesystem::path step = data_folder_;
  for (const std::filesystem::path& part : location) {
    step /= part;
    if (lstat(step.c_str(), &status) == 0 && changed_at(status) > loaded_at_) return true;
  }
  return stat(step.c_str(), &status) == 0 && changed_at(status) > loaded_at_;
}

void ModelSource::require_same_files() const {
  const auto refuse = [](const std::filesystem::path& file) {
    fail(ErrorKind::run_error, "{} has changed since the session was made", file.string());
  };
  if (stamp_of(path_) != stamp_) refuse(path_);
  const Bytes model = path_.empty() ? bytes_ : map_file(path_, ErrorKind::run_error);
  for (const std::string& location : data_locations(model.view)) {
    if (is_newer(location)) refuse(data_folder_ / location);
  }
}

Owned<OrtSession> ModelSource::load_again(const OrtEnv& environment,
                                          const OrtSessionOptions& options) const {
  require_same_files();
  Owned<OrtSession> session =
      path_.empty() ? create(ort().ReleaseSession, ort().CreateSessionFromArray, &environment,
                             bytes_.view.data(), bytes_.view.size(), &options)
                    : create(ort().ReleaseSession, ort().CreateSession, &environment, path_.c_str(),
                             &options);
  require_same_files();
  return session;
}

}  // namespace ringlet::provider
