#include "api/saved/cache.hpp"

#include <filesystem>

#include "api/saved/constants.hpp"
#include "api/saved/source.hpp"
#include "support/files/user_files.hpp"

namespace ringlet {
namespace {

constexpr std::string_view entry_suffix = ".compiled";

std::string hexadecimal_hash(std::string_view bytes) {
  const auto [low, high] = hash_of(bytes);
  return fmt::format("{:016x}{:016x}", high, low);
}

}  // namespace

CacheEntry::CacheEntry(const Options& options, const onnx::Model& model, const std::string& key,
                       ThreadPool& threads)
    : options_(options), threads_(threads) {
  const Bytes table = frame_sections(source_sections(model), threads).front();
  key_ = fmt::format("{} model={}", key, hexadecimal_hash(table.view));
  path_ = fmt::format("{}/{}{}", options.cache, hexadecimal_hash(key_), entry_suffix);
}

std::optional<Compiled> CacheEntry::read() const {
  try {
    const Container file(map_file(path_, ErrorKind::invalid_model), quote(path_), threads_);
    std::optional<Compiled> found = read_compiled(file, key_, options_.trusted, threads_);
    if (!found) return {};
    own_constants(*found->function, options_.mmap, threads_);
    require_unchanged(file.bytes());
    mark_as_used(path_);
    return found;
  } catch (const Error&) {
    return {};
  }
}

std::optional<std::string> CacheEntry::write(const Compiled& compiled) const {
  std::error_code failure;
  std::filesystem::create_directories(options_.cache, failure);
  if (failure) {
    return fmt::format("the model is not cached: cannot make the folder {}: {}",
                       quote(options_.cache), failure.message());
  }
  try {
    std::vector<Section> sections;
    add_compiled(sections, key_, compiled, threads_);
    write_file(path_, frame_sections(sections, threads_));
    mark_as_used(path_);
    evict_entries(options_.cache, entry_suffix, options_.cache_limit);
    return {};
  } catch (const Error& error) {
    return fmt::format("the model is not cached: {}", error.what());
  }
}

}  // namespace ringlet
