// The files beside a model that hold its weights.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/files/files.hpp"

namespace ringlet::onnx {

// A model may name only files in its own folder, so that it cannot read the rest of the disk.
// Caches such as Hugging Face's make a model and its data links into one store; that is allowed.
class ExternalData {
 public:
  // Without a folder every request fails. `model_path` is empty if the model came from memory.
  explicit ExternalData(std::optional<std::string> folder = {}, std::string model_path = {})
      : folder_(std::move(folder)), model_path_(std::move(model_path)) {}

  static ExternalData beside(const std::string& model_path);

  // Maps each file once.
  Bytes read(const std::string& location, uint64_t offset, uint64_t length);
  // Lets the bytes stand for a file.
  void provide(const std::string& location, Bytes content) {
    files_[location] = std::move(content);
  }
  std::vector<Bytes> files() const;  // Those that have been read or provided.
  const std::unordered_map<std::string, Bytes>& by_location() const { return files_; }
  Bytes open(const std::string& location) const;  // The whole file, mapped afresh.

 private:
  std::optional<std::string> folder_;
  std::string model_path_;
  std::unordered_map<std::string, Bytes> files_;
};

}  // namespace ringlet::onnx
