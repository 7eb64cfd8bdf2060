// On disk, a unit's file has its binary, and a kernel's names its unit and its symbol there.
#include "gpu/kernel_cache.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "gpu/cache_folder.hpp"
#include "gpu/units.hpp"
#include "support/error.hpp"
#include "support/files/user_files.hpp"

namespace ringlet::gpu {
namespace {

constexpr size_t digest_length = 32;
constexpr int64_t kernel_cache_limit = 512 << 20;
// Starting is then a few hundredths of the compiler's time, and its memory stays modest.
constexpr size_t max_unit_kernels = 48;

std::string digest_of(std::string_view bytes, const HashKey* key = nullptr) {
  const auto [low, high] = hash_of(bytes, key);
  return fmt::format("{:016x}{:016x}", high, low);
}

// Each file opens with a seal, so that a driver is given only what this user compiled.
class SealedFolder {
 public:
  std::optional<std::string> read(const std::string& name) const {
    if (path_.empty()) return {};
    try {
      const Bytes file = read_file(path_ + "/" + name, ErrorKind::invalid_input);
      if (file.view.size() <= digest_length) return {};
      std::string content(file.view.substr(digest_length));
      if (!file.view.starts_with(seal_of(name, content))) return {};
      mark_as_used(path_ + "/" + name);
      return content;
    } catch (const Error&) {
      return {};
    }
  }

  void write(const std::string& name, const std::string& content) const {
    if (path_.empty()) return;
    std::error_code ignored;
    std::filesystem::create_directories(path_, ignored);
    try {
      write_file(path_ + "/" + name, seal_of(name, content) + content);
      // Listing the folder takes a while, and a few dozen files are a small part of the limit.
      static std::atomic<int64_t> stored = 0;
      if (stored++ % 64 == 0) evict_entries(path_, "", kernel_cache_limit);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that costs only time.
    }
  }

 private:
  // It covers the file's name, so that one kernel cannot stand in for another.
  static std::string seal_of(const std::string& name, const std::string& content) {
    const HashKey key = user_key();
    return digest_of(name + content, &key);
  }

  std::string path_ = user_cache_folder("kernels");
};

// What this process has loaded, by its digest. It is never destroyed, as the devices are not.
template <class T>
class Loaded {
 public:
  static T* find(const Device& device, const std::string& key) {
    const std::scoped_lock lock(all().mutex_);
    const auto found = all().items_.find({&device, key});
    return found != all().items_.end() ? found->second.get() : nullptr;
  }

  // If two threads have made the same, both get the first.
  static T* add(const Device& device, const std::string& key, const std::shared_ptr<T>& item) {
    const std::scoped_lock lock(all().mutex_);
    return all().items_.try_emplace({&device, key}, item).first->second.get();
  }

 private:
  static Loaded& all() {
    static Loaded& only = *new Loaded;
    return only;
  }

  std::mutex mutex_;
  std::map<std::pair<const Device*, std::string>, std::shared_ptr<T>> items_;
};

class KernelLoader {
 public:
  explicit KernelLoader(Device& device) : device_(device) {}

  // Null if it must be compiled.
  const Function* find(const Source& source) const {
    const std::string key = key_of("kernel", source);
    if (const Function* known = Loaded<const Function>::find(device_, key)) return known;
    const std::optional<std::string> entry = folder_.read(key);
    if (!entry || entry->size() <= digest_length) return nullptr;
    try {
      Module* module = find_unit(entry->substr(0, digest_length));
      if (module == nullptr) return nullptr;
      return Loaded<const Function>::add(device_, key,
                                         module->find(source, entry->substr(digest_length)));
    } catch (const Error&) {
      return nullptr;
    }
  }

  // Only a kernel that is compiled alone can be named as the one at fault.
  void compile(std::span<const Source* const> sources) const {
    try {
      return compile_unit(sources);
    } catch (const Error&) {
      if (sources.size() == 1) throw;
    }
    for (size_t i = 0; i < sources.size(); ++i) compile_unit(sources.subspan(i, 1));
  }

 private:
  std::string key_of(std::string_view kind, const Source& source) const {
    return digest_of(fmt::format("{}\n{}\n{}\n{}\n{}", kind, device_.name, device_.compiler,
                                 source.threads, source.text));
  }

  Module* find_unit(const std::string& key) const {
    if (Module* known = Loaded<Module>::find(device_, key)) return known;
    const std::optional<std::string> binary = folder_.read(key);
    return binary ? Loaded<Module>::add(device_, key, device_.load(*binary)) : nullptr;
  }

  void compile_unit(std::span<const Source* const> sources) const {
    const Source unit = unit_of(device_.hardware.dialect, sources);
    const std::string unit_key = key_of("unit", unit);
    const std::string binary = device_.compile(unit);
    Module* module = Loaded<Module>::add(device_, unit_key, device_.load(binary));
    folder_.write(unit_key, binary);
    for (size_t place = 0; place < sources.size(); ++place) {
      const Source& source = *sources[place];
      const std::string key = key_of("kernel", source);
      const std::string symbol = symbol_in_unit(source, place);
      Loaded<const Function>::add(device_, key, module->find(source, symbol));
      folder_.write(key, unit_key + symbol);
    }
  }

  Device& device_;
  SealedFolder folder_;
};

}  // namespace

std::vector<const Function*> functions_for(Device& device, std::span<const Source* const> sources,
                                           ThreadPool* threads) {
  const KernelLoader loader(device);
  std::vector<const Function*> functions;
  std::vector<const Source*> missing;
  for (const Source* source : sources) {
    if (functions.emplace_back(loader.find(*source)) == nullptr) missing.push_back(source);
  }
  if (missing.empty()) return functions;

  const size_t workers = threads != nullptr && device.compiles_in_parallel ? threads->size() : 1;
  std::vector<std::vector<const Source*>> units(
      std::clamp(workers, (missing.size() - 1) / max_unit_kernels + 1, missing.size()));
  // Dealt out by length, the units take about as long as each other.
  std::ranges::stable_sort(missing, {}, [](const Source* source) { return source->text.size(); });
  for (size_t i = 0; i < missing.size(); ++i) units[i % units.size()].push_back(missing[i]);
  if (workers == 1) {
    for (const auto& unit : units) loader.compile(unit);
  } else {
    threads->run(std::ssize(units), [&](int64_t i, int /*worker*/) { loader.compile(units[i]); });
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    if (functions[i] == nullptr) functions[i] = loader.find(*sources[i]);
  }
  return functions;
}

}  // namespace ringlet::gpu
