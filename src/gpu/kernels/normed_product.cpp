#include "gpu/kernels/normed_product.hpp"

#include <algorithm>

#include "gpu/kernels/codegen/types.hpp"

namespace ringlet::gpu::kernels {
namespace {

constexpr int64_t max_normed_rows = 4;
constexpr int64_t max_normed_elements =
    4096;  // Half of the shared memory that a group may count on.
// An estimate. A larger product has so many groups that their norms cost more than a launch does.
constexpr int64_t max_normed_weights = 1 << 23;

constexpr std::string_view normed_rows_text = R"(
PARAMETER Index normed_rows;
PARAMETER i64 epsilon;

DEVICE f32 group_total(LOCAL f32* slots, f32 own) {
  slots[THREAD] = own;
  sync_shared();
  if (THREAD < 16) {
    for (int i = THREAD + 16; i < THREADS; i += 16) own += slots[i];
    slots[THREAD] = own;
  }
  sync_shared();
  f32 total = 0;
  for (int i = 0; i < 16; ++i) total += slots[i];
  sync_shared();
  return total;
}

#define FOR_NORMED(k) for (int k = THREAD; k < NORMED_DEPTH; k += THREADS)

DEVICE void normalise_rows(const Arguments p, LOCAL f32* slots) {
  int first = 0;
  do {
    f32 mean = 0, squares = 0;
#if CENTRES
    FOR_NORMED(k) mean += decode_normed(p.a[first + k]);
    mean = group_total(slots, mean) / NORMED_DEPTH;
#endif
    FOR_NORMED(k) {
      const f32 centred = decode_normed(p.a[first + k]) - mean;
      squares = fma(centred, centred, squares);
    }
    const f32 factor = 1 / sqrt(group_total(slots, squares) / NORMED_DEPTH + f32_of_bits((u32)p.epsilon));
    FOR_NORMED(k) {
      const f32 normal = (decode_normed(p.a[first + k]) - mean) * factor;
      const f32 value = normal * read_norm_scale(k) + read_norm_bias(k);
      p.normed[first + k] = encode_normed(value);
    }
    first += NORMED_DEPTH;
  } while (first < p.normed_rows * NORMED_DEPTH);
  sync_shared();
}
)";

constexpr std::string_view normed_prologue = R"(
  SHARED Normed normed[NORMED_ROWS * NORMED_DEPTH];
  SHARED f32 norm_slots[THREADS];
  p.normed = normed;
  normalise_rows(p, norm_slots);
)";

std::span<const ir::Extent> rows_of(const ir::Node& norm) {
  return std::span(norm.result()->shape()).first(norm.result()->rank() - 1);
}

// Its operands are the norm's three, and then the product's but for the first.
class NormedProduct {
 public:
  NormedProduct(int64_t max_rows, runtime::KernelState both, runtime::KernelState norm,
                runtime::KernelState product)
      : max_rows_(max_rows),
        both_(std::move(both)),
        norm_(std::move(norm)),
        product_(std::move(product)) {}

  void prepare(const Call& call) {
    const View& x = call.operands[0];
    is_one_launch_ = x.size() <= max_rows_ * x.shape.back();
    if (is_one_launch_) return both_.prepare(call_for_product(call));
    norm_.prepare(call_for_norm(call));
    product_.prepare(call_for_product(call));
  }

  void run(Call& call) {
    Call second = call_for_product(call);
    if (is_one_launch_) return both_.run(second);
    Call first = call_for_norm(call);
    norm_.run(first);
    product_.run(second);
  }

  int64_t multiply_adds(const Call& call) const {
    return call.results[0].size() * call.operands[0].shape.back();
  }

 private:
  static Call call_for_norm(Call call) {
    call.operands = call.operands.first(3);
    call.results = call.results.last(1);
    return call;
  }

  Call call_for_product(Call call) {
    views_.assign(call.operands.begin() + 2, call.operands.end());
    views_[0] = is_one_launch_ ? call.operands[0] : call.results[1];
    if (is_one_launch_) views_.insert(views_.end(), {call.operands[1], call.operands[2]});
    call.operands = views_;
    call.results = call.results.first(1);
    return call;
  }

  int64_t max_rows_;
  runtime::KernelState both_, norm_, product_;
  bool is_one_launch_ = false;
  std::vector<View> views_;
};

}  // namespace

bool may_normalise_rows(const ir::Node& norm, const ir::Node& product) {
  const ir::Type& type = norm.result()->type;
  const ir::Shape& weights = product.operand(1)->shape();
  const int64_t depth = type.shape.back().constant().value_or(0);
  return type.memory == ir::Memory::device && product.result()->type.memory == type.memory &&
         value_type(type.dtype) == DType::f32 && depth > 0 && depth <= max_normed_elements &&
         weights.size() == 2 && min_elements(weights) > 0 &&
         max_elements(weights) <= max_normed_weights &&
         min_elements(rows_of(norm)) <= NormedRows(norm).max_rows();
}

NormedRows::NormedRows(const ir::Node& norm)
    : op_(*norm.as<ir::LayerNorm>()),
      dtype_(norm.result()->dtype()),
      depth_(norm.result()->shape().back().offset()) {}

int64_t NormedRows::max_rows() const {
  return std::min(max_normed_rows, max_normed_elements / depth_);
}

void NormedRows::print(Printer& printer) const {
  printer.define("NORMED_ROWS", max_rows()).define("NORMED_DEPTH", depth_);
  printer.define("Normed", dtype_).define("CENTRES", op_.centre);
  printer.define("decode_normed(x)", decoded(dtype_, "x"));
  printer.define("encode_normed(x)", encoded(dtype_, "x"));
  printer.input("norm_scale", dtype_).input("norm_bias", dtype_).add(normed_rows_text);
  printer.prologue("LOCAL Normed* normed;", normed_prologue);
}

void NormedRows::bind(Launch& launch, const Call& call) const {
  launch.point("norm_scale", Place::operand(call.operands.size() - 2))
      .point("norm_bias", Place::operand(call.operands.size() - 1))
      .set("normed_rows", call.operands[0].size() / depth_)
      .set("epsilon", bits_of(DType::f32, op_.epsilon));
}

runtime::Kernel normed_product_kernel(
    const ir::Node& fusion, KernelRegistry& registry,
    const std::function<runtime::Kernel(const ir::Node&)>& kernel_for) {
  const ir::Node& norm = *fusion.region().begin();
  const ir::Node& product = *norm.next();
  const NormedRows normed(norm);
  runtime::Kernel first;
  runtime::Kernel second;
  if (max_elements(rows_of(norm)) > normed.max_rows()) {
    first = kernel_for(norm);
    second = kernel_for(product);
  }
  runtime::Kernel kernel = runtime::Kernel::of(
      NormedProduct(normed.max_rows(), matmul_kernel(product, registry, normed).state, first.state,
                    second.state));
  kernel.name = normed_product;
  kernel.scalars = second.scalars;
  kernel.needs.assign(3, runtime::Needs::dense);
  for (size_t i = 1; i < second.needs.size(); ++i) kernel.needs.push_back(second.needs[i]);
  return kernel;
}

}  // namespace ringlet::gpu::kernels
