// cuBLASLt and cuDNN, as the CUDA driver sees them. Their callers make the context current.
#pragma once

#include <algorithm>
#include <map>

#include "gpu/drivers/cuda_api.hpp"
#include "gpu/libraries.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::cuda {

using OwnedHandle = std::unique_ptr<void, Status (*)(Handle)>;

// One library's state for one stream.
class Library : public Function {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  // The bytes of workspace that the problem needs, or nothing if the library declines it.
  virtual std::optional<int64_t> workspace_for(DimsView problem) const = 0;
  virtual void enqueue(const Command& command, Handle stream) const = 0;
};

// Each is null, or empty, if the library is not installed.
std::unique_ptr<Library> make_cublas();
std::unique_ptr<Library> make_cudnn();
std::string describe_cublas();
std::string describe_cudnn();

// Keeps a library's descriptors for recent problems. `make_plan` must give the same for the same.
template <class Problem, class Plan>
class PlanCache {
 public:
  template <class MakePlan>
  const std::optional<Plan>& find(DimsView words, const MakePlan& make_plan) {
    constexpr size_t max_plans = 1024;
    WordsOf<Problem> key{};
    std::ranges::copy(words, key.begin());
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == max_plans) plans_.clear();
    return plans_.emplace(key, make_plan(std::bit_cast<Problem>(key))).first->second;
  }

 private:
  std::map<WordsOf<Problem>, std::optional<Plan>> plans_;
};

// Null if the library cannot be loaded.
template <class LibraryApi>
const LibraryApi* load_if_present() {
  static const LibraryApi* const loaded = []() -> const LibraryApi* {
    try {
      return new LibraryApi;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return loaded;
}

}  // namespace ringlet::gpu::cuda
