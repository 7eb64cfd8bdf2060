// Where a session's model came from, and whether loading it again would give the same model.
#pragma once

#include <array>
#include <filesystem>

#include "provider/host/ort.hpp"
#include "support/files/files.hpp"

namespace ringlet::provider {

// A path, or else the application's bytes.
struct GivenModel {
  const char* path = nullptr;
  std::string_view bytes;
};

// Made just before the session is. It reads no file then, as few sessions are loaded twice.
class ModelSource {
 public:
  ModelSource(const GivenModel& model, const std::string& data_folder);

  // Throws if one of the model's files has been written, replaced or removed since.
  Owned<OrtSession> load_again(const OrtEnv& environment, const OrtSessionOptions& options) const;

 private:
  using Stamp = std::array<int64_t, 4>;

  static Stamp stamp_of(const std::filesystem::path& path);
  bool is_newer(const std::filesystem::path& location) const;
  void require_same_files() const;

  std::filesystem::path path_;
  Bytes bytes_;
  std::filesystem::path data_folder_;
  Stamp stamp_;
  Stamp folder_stamp_;
  int64_t loaded_at_;
};

}  // namespace ringlet::provider
