// Uploads a program's constants. Those that are views of the same bytes share them on the device
// too.
#include <algorithm>

#include "runtime/draft.hpp"
#include "support/files.hpp"

namespace ringlet::runtime {
namespace {

// The bytes from a tensor's lowest element to the end of its highest.
struct Reach {
  const std::byte* begin;
  const std::byte* end;
};

Reach reach_of(const Tensor& tensor) {
  if (tensor.size() == 0) return {tensor.data, tensor.data};
  const int64_t size = size_of(tensor.dtype);
  Reach reach{tensor.data, tensor.data + size};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t distance = (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
    (distance < 0 ? reach.begin : reach.end) += distance;
  }
  return reach;
}

// A packed constant's bytes may be read in wider units than its type says, so it never starts
// within another.
bool can_share(const Reach& group, const Tensor& next) {
  const Reach reach = reach_of(next);
  const int64_t alignment = next.rank() > 1 ? size_of(next.dtype) : 64;
  return std::less()(reach.begin, group.end) && (reach.begin - group.begin) % alignment == 0;
}

}  // namespace

void upload_constants(Plan& plan, Queue& queue) {
  auto constants = std::exchange(plan.device_constants, {});
  std::ranges::sort(constants, std::less(), [](auto& each) { return reach_of(each.second).begin; });
  for (auto first = constants.begin(); first != constants.end();) {
    Reach group = reach_of(first->second);
    auto last = std::next(first);
    for (; last != constants.end() && can_share(group, last->second); ++last) {
      group.end = std::max(group.end, reach_of(last->second).end);
    }
    const std::shared_ptr<std::byte> memory = queue.allocate(group.end - group.begin);
    queue.upload(memory.get(), group.begin, group.end - group.begin);
    for (; first != last; ++first) {
      auto& [cell, tensor] = *first;
      release_pages(tensor);
      std::byte* data = memory.get() + (tensor.data - group.begin);
      plan.constants.emplace_back(
          cell, Tensor{tensor.dtype, tensor.shape, tensor.strides, data, memory, true});
    }
  }
  queue.wait();
}

}  // namespace ringlet::runtime
