#include "onnx/proto/external_data.hpp"

#include <algorithm>
#include <filesystem>

#include "onnx/proto/file_kind.hpp"

namespace ringlet::onnx {
namespace {

namespace fs = std::filesystem;

// With every link followed; empty if it does not exist.
fs::path real_path(const fs::path& path) {
  std::error_code error;
  return fs::canonical(path, error);
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

// In Hugging Face's cache, REPOSITORY/snapshots/... holds links into REPOSITORY/blobs.
bool is_cached_blob(const fs::path& file, const fs::path& folder) {
  const fs::path store = file.parent_path();
  return store.filename() == "blobs" && is_within(folder, store.parent_path() / "snapshots");
}

}  // namespace

ExternalData ExternalData::beside(const std::string& model_path) {
  // The folder of a pipe or of /dev/stdin is nothing to do with the model.
  std::error_code error;
  const fs::path folder = fs::absolute(model_path, error).parent_path().lexically_normal();
  if (fs::is_other(model_path, error) || folder == "/dev") return ExternalData();
  return ExternalData(model_path.substr(0, model_path.rfind('/') + 1), model_path);
}

std::vector<Bytes> ExternalData::files() const {
  std::vector<Bytes> all;
  for (const auto& [location, content] : files_) all.push_back(content);
  return all;
}

Bytes ExternalData::read(const std::string& location, uint64_t offset, uint64_t length) {
  auto found = files_.find(location);
  if (found == files_.end()) found = files_.emplace(location, open(location)).first;
  const auto& [content, owner] = found->second;
  if (offset > content.size() || length > content.size() - offset) {
    fail(ErrorKind::invalid_model,
         "the external data file {} is too short, and may be truncated: it has {} bytes, but {} "
         "are needed at offset {}",
         quote(location), content.size(), length, offset);
  }
  return {content.substr(offset, length), owner};
}

Bytes ExternalData::open(const std::string& location) const {
  const std::string name = quote(location);
  if (!folder_) {
    fail(ErrorKind::invalid_model,
         "the external data file {} can be found only if the model is loaded by its path", name);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid_model, "the external data location {} is not a file's name", name);
  }
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail(ErrorKind::invalid_model, "the external data location {} is outside the model's folder",
         name);
  }
  const fs::path folder = folder_->empty() ? "." : *folder_;
  const fs::path file = real_path(folder / relative);
  if (std::error_code error; !fs::is_regular_file(file, error)) {
    fail(ErrorKind::invalid_model, "the external data file {} is missing from {}", name,
         quote(folder.string()));
  }
  if (!is_within(file, real_path(folder)) && !is_cached_blob(file, real_path(folder)) &&
      file.parent_path() != real_path(model_path_).parent_path()) {
    fail(ErrorKind::invalid_model,
         "the external data file {} links to a file outside the model's folder", name);
  }
  Bytes bytes = map_file(file.string(), ErrorKind::invalid_model);
  if (const auto kind = placeholder_kind(bytes.view)) {
    fail(ErrorKind::invalid_model, "the external data file {} is {}", name, *kind);
  }
  return bytes;
}

}  // namespace ringlet::onnx
