#include "gpu/kernel_registry.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "gpu/cache_folder.hpp"
#include "support/debug.hpp"
#include "support/files/user_files.hpp"

namespace ringlet::gpu {
namespace {

constexpr size_t digest_length = 32;

constexpr int64_t kernel_cache_limit = 512 << 20;

std::string digest_of(std::string_view bytes, const HashKey* key = nullptr) {
  const auto [low, high] = hash_of(bytes, key);
  return fmt::format("{:016x}{:016x}", high, low);
}

// It covers the file's name, so that one kernel cannot stand in for another.
std::string seal_of(const std::string& path, const std::string& binary) {
  const HashKey key = user_key();
  return digest_of(path.substr(path.size() - digest_length) + binary, &key);
}

// A file is a seal and then the binary, so that a driver is given only what this user compiled.
std::shared_ptr<const Function> load_cached(Device& device, const Source& source,
                                            const std::string& path) {
  try {
    const Bytes file = read_file(path, ErrorKind::invalid_input);
    if (file.view.size() <= digest_length) return nullptr;
    const std::string binary(file.view.substr(digest_length));
    if (!file.view.starts_with(seal_of(path, binary))) return nullptr;
    mark_as_used(path);
    return device.load(source, binary);
  } catch (const Error&) {
    return nullptr;
  }
}

// A folder that cannot be written costs only time.
bool store_cached(const std::string& folder, const std::string& path, const std::string& binary) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  try {
    write_file(path, seal_of(path, binary) + binary);
    // Listing the folder takes a while, and a few dozen kernels are a small part of the limit.
    static std::atomic<int64_t> stored = 0;
    if (stored++ % 64 == 0) evict_entries(folder, "", kernel_cache_limit);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<const Function> build_function(Device& device, const Source& source,
                                               const std::string& key) {
  const std::string folder = user_cache_folder("kernels");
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

const Source& source_of(const KernelSource* kernel) { return kernel->source; }

const Function& KernelSource::compile_with_variants(Device& device) const {
  if (registry_ != nullptr && !debug_switches().lazy_kernels) {
    for (const KernelSource* variant : registry_->variants_of(this))
      function_for(device, variant->source);
  }
  const Function& function = function_for(device, source);
  function_.store(&function, std::memory_order_release);
  return function;
}

const KernelSource* ModelKernels::add(Source source) {
  const std::scoped_lock lock(mutex_);
  auto found = by_text_.find(source.text);
  if (found == by_text_.end()) {
    const KernelSource& kernel = sources_.emplace_back(std::move(source), this);
    found = by_text_.emplace(kernel.source.text, &kernel).first;
  }
  if (std::ranges::count(step_, found->second) == 0) step_.push_back(found->second);
  return found->second;
}

runtime::Kernel ModelKernels::make_step(const std::function<runtime::Kernel()>& make) {
  const std::scoped_lock lock(mutex_);
  step_.clear();
  runtime::Kernel kernel = make();
  for (const KernelSource* variant : step_) variants_[variant].insert(step_.begin(), step_.end());
  return kernel;
}

std::vector<const KernelSource*> ModelKernels::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<const KernelSource*> list;
  for (const KernelSource& kernel : sources_) list.push_back(&kernel);
  return list;
}

std::vector<const KernelSource*> ModelKernels::variants_of(const KernelSource* kernel) const {
  const std::scoped_lock lock(mutex_);
  const auto found = variants_.find(kernel);
  if (found == variants_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

}  // namespace ringlet::gpu
