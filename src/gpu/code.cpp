#include "gpu/code.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "support/debug.hpp"
#include "support/files.hpp"

namespace ringlet::gpu {
namespace {

constexpr size_t digest_length = 32;

std::string digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Empty if there is to be no cache.
std::string kernel_folder() {
  if (const char* chosen = std::getenv("RINGLET_CACHE_DIR")) {
    return *chosen == 0 ? "" : std::string(chosen) + "/kernels";
  }
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != 0) return std::string(caches) + "/ringlet/kernels";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != 0 ? std::string(home) + "/.cache/ringlet/kernels" : "";
}

// A file is a digest and then the binary, so that no driver is ever given a damaged one.
std::shared_ptr<const Function> load_cached(Device& device, const Source& source,
                                            const std::string& path) {
  try {
    const Bytes file = map_file(path, ErrorKind::invalid_input);
    if (file.view.size() <= digest_length) return nullptr;
    const std::string binary(file.view.substr(digest_length));
    return file.view.starts_with(digest_of(binary)) ? device.load(source, binary) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

// A folder that cannot be written costs only time.
bool store_cached(const std::string& folder, const std::string& path, const std::string& binary) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  try {
    write_file(path, digest_of(binary) + binary);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<const Function> build_function(Device& device, const Source& source,
                                               const std::string& key) {
  const std::string folder = kernel_folder();
  const std::string path = folder + "/" + key;
  if (!folder.empty()) {
    if (auto cached = load_cached(device, source, path)) return cached;
  }
  const std::string binary = device.compile(source);
  std::shared_ptr<const Function> function = device.load(source, binary);
  if (!folder.empty()) store_cached(folder, path, binary);
  return function;
}

}  // namespace

const Function& function_for(Device& device, const Source& source) {
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const Function> function;
  };
  // Never destroyed, as the devices are not.
  static auto& entries = *new std::map<std::pair<const Device*, std::string>, Entry>;
  static std::mutex mutex;

  const std::string key = digest_of(
      fmt::format("{}\n{}\n{}\n{}", device.name, device.compiler, source.threads, source.text));
  std::unique_lock table_lock(mutex);
  Entry& entry = entries[{&device, key}];
  table_lock.unlock();
  const std::scoped_lock lock(entry.mutex);
  if (!entry.function) entry.function = build_function(device, source, key);
  return *entry.function;
}

const Source& source_of(const Code* code) { return code->source; }

const Function& Code::compile_with_variants(Device& device) const {
  if (book_ != nullptr && !debug_switches().lazy_kernels) {
    for (const Code* variant : book_->variants_of(this)) function_for(device, variant->source);
  }
  const Function& function = function_for(device, source);
  function_.store(&function, std::memory_order_release);
  return function;
}

const Code* ModelCodes::add(Source source) {
  const std::scoped_lock lock(mutex_);
  auto found = by_text_.find(source.text);
  if (found == by_text_.end()) {
    const Code& code = codes_.emplace_back(std::move(source), this);
    found = by_text_.emplace(code.source.text, &code).first;
  }
  if (std::ranges::count(step_, found->second) == 0) step_.push_back(found->second);
  return found->second;
}

runtime::Kernel ModelCodes::make_step(const std::function<runtime::Kernel()>& make) {
  const std::scoped_lock lock(mutex_);
  step_.clear();
  runtime::Kernel kernel = make();
  for (const Code* code : step_) variants_[code].insert(step_.begin(), step_.end());
  return kernel;
}

std::vector<const Code*> ModelCodes::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<const Code*> list;
  for (const Code& code : codes_) list.push_back(&code);
  return list;
}

std::vector<const Code*> ModelCodes::variants_of(const Code* code) const {
  const std::scoped_lock lock(mutex_);
  const auto found = variants_.find(code);
  if (found == variants_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

}  // namespace ringlet::gpu
