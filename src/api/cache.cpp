#include "api/cache.hpp"

#include <filesystem>

#include "api/source.hpp"

namespace ringlet {
namespace {

std::string hexadecimal_hash(std::string_view bytes) {
  const auto [low, high] = hash_of(bytes);
  return fmt::format("{:016x}{:016x}", high, low);
}

}  // namespace

CacheEntry::CacheEntry(std::string folder, const onnx::Model& model, const std::string& key,
                       ThreadPool& threads)
    : folder_(std::move(folder)), threads_(threads) {
  const Bytes table = frame_sections(source_sections(model), threads).front();
  key_ = fmt::format("{} model={}", key, hexadecimal_hash(table.view));
  path_ = fmt::format("{}/{}.compiled", folder_, hexadecimal_hash(key_));
}

std::optional<Compiled> CacheEntry::read() const {
  try {
    const Container file(map_file(path_, ErrorKind::invalid_model), quote(path_), threads_);
    return read_compiled(file, key_, threads_);
  } catch (const Error&) {
    return {};
  }
}

std::optional<std::string> CacheEntry::write(const Compiled& compiled) const {
  std::error_code failure;
  std::filesystem::create_directories(folder_, failure);
  if (failure) {
    return fmt::format("the model is not cached: cannot make the folder {}: {}", quote(folder_),
                       failure.message());
  }
  try {
    std::vector<Section> sections;
    add_compiled(sections, key_, compiled);
    write_file(path_, frame_sections(sections, threads_));
    return {};
  } catch (const Error& error) {
    return fmt::format("the model is not cached: {}", error.what());
  }
}

}  // namespace ringlet
