// Uploads a program's constants. Views of the same bytes share one copy on the device.
#include <algorithm>

#include "lower/unlinked_program.hpp"
#include "support/files/files.hpp"

namespace ringlet::lower {
namespace {

const char* begin_of(const Tensor& tensor) { return Bytes::spanned_by(tensor).view.data(); }
const char* end_of(const Tensor& tensor) {
  return std::to_address(Bytes::spanned_by(tensor).view.end());
}

// A packed constant's bytes may be read in wider units than its type says, so it never starts
// within another.
bool can_share(const char* begin, const char* end, const Tensor& next) {
  const int64_t alignment = next.rank() > 1 ? size_of(next.dtype) : 64;
  return std::less()(begin_of(next), end) && (begin_of(next) - begin) % alignment == 0;
}

}  // namespace

void upload_constants(LinkedProgram& plan, Queue& queue) {
  auto constants = std::exchange(plan.device_constants, {});
  std::ranges::sort(constants, std::less(), [](auto& each) { return begin_of(each.second); });
  for (auto first = constants.begin(); first != constants.end();) {
    const char* const begin = begin_of(first->second);
    const char* end = end_of(first->second);
    auto last = std::next(first);
    for (; last != constants.end() && can_share(begin, end, last->second); ++last) {
      end = std::max(end, end_of(last->second));
    }
    const std::shared_ptr<std::byte> memory = queue.allocate(end - begin);
    queue.upload(memory.get(), reinterpret_cast<const std::byte*>(begin), end - begin);
    for (; first != last; ++first) {
      auto& [slot, tensor] = *first;
      release_pages(tensor);
      std::byte* data = memory.get() + (tensor.as<char>() - begin);
      plan.constants.emplace_back(
          slot, Tensor{tensor.dtype, tensor.shape, tensor.strides, data, memory, true});
    }
  }
  queue.wait();
}

}  // namespace ringlet::lower
