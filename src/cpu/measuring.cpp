// Notes the range of each channel that goes into a product, whenever and wherever that runs.
#include "cpu/measuring.hpp"

#include <algorithm>
#include <cmath>

namespace ringlet::cpu {
namespace {

// Values that are not finite have no code, whatever the range, and so are left out.
passes::ChannelRanges ranges_in(const runtime::View& view) {
  const Tensor x = view.tensor().dense();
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
  runtime::KernelState product;
  std::string key;
  std::shared_ptr<passes::Ranges> ranges;

  void prepare(const runtime::Call& call) { product.prepare(call); }

  void run(runtime::Call& call) {
    ranges->widen(key, ranges_in(call.operands[0]));
    product.run(call);
  }
};

}  // namespace

runtime::Kernel measuring_kernel(runtime::Kernel product, std::string key,
                                 std::shared_ptr<passes::Ranges> ranges) {
  product.state =
      runtime::KernelState::of(Measuring{product.state, std::move(key), std::move(ranges)});
  return product;
}

}  // namespace ringlet::cpu
