// Notes the range of each channel that goes into a product, whenever and wherever that runs.
#include <algorithm>
#include <cmath>

#include "cpu/precision/parts.hpp"

namespace ringlet::cpu {
namespace {

// Values that are not finite have no code, whatever the range, and so are left out.
passes::ChannelRanges ranges_in(const runtime::View& view) {
  const Tensor x = Tensor{view.dtype,
                          {view.shape.begin(), view.shape.end()},
                          {view.strides.begin(), view.strides.end()},
                          view.data}
                       .dense();
  passes::ChannelRanges ranges(x.shape.back());
  const float* const end = x.as<float>() + x.size();
  for (const float* value = x.as<float>(); value != end;) {
    for (auto& [low, high] : ranges) {
      const float finite = std::isfinite(*value) ? *value : 0;
      low = std::min(low, finite);
      high = std::max(high, finite);
      ++value;
    }
  }
  return ranges;
}

// Unlike other kernels it allocates as it runs, which calibration can afford.
struct Measuring {
  runtime::Kernel product;
  std::string key;
  std::shared_ptr<passes::Ranges> ranges;
  std::shared_ptr<void> state;  // The product's. It is made late, so that each frame has its own.

  void prepare(const runtime::Call& call) {
    if (!state) state = product.copy(product.prototype.get());
    product.prepare(state.get(), call);
  }

  void run(runtime::Call& call) const {
    ranges->widen(key, ranges_in(call.operands[0]));
    product.run(state.get(), call);
  }
};

}  // namespace

runtime::Kernel measuring_kernel(runtime::Kernel product, std::string key,
                                 std::shared_ptr<passes::Ranges> ranges) {
  const auto wrapper = runtime::Kernel::of(Measuring{product, std::move(key), std::move(ranges)});
  product.prototype = wrapper.prototype;
  product.copy = wrapper.copy;
  product.prepare = wrapper.prepare;
  product.run = wrapper.run;
  return product;
}

}  // namespace ringlet::cpu
