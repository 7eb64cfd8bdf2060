// The CPU's kernels. Those that give an optional decline some element
// types, which then go to fallback_kernel().
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/graph.hpp"
#include "runtime/kernel.hpp"

namespace ringlet::cpu {

using runtime::Call;
using runtime::Kernel;
using runtime::Needs;
using runtime::View;

inline constexpr std::string_view fallback_name = "reference";
// Runs any primitive but a composite on the reference target: slowly, and it allocates.
Kernel fallback_kernel(const ir::Node& node);

Kernel copy_kernel(DType dtype);
Kernel tuned_kernel(const ir::Map& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Strings& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Tokenise& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Lookup& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Trees& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Iota& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Random& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Concat& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Pad& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Gather& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Scatter& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Reduce& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::MapReduce& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Cumulative& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::ArgReduce& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::TopK& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Pool& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::MatMul& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Conv& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::ConvTranspose& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::NonZero& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Nms& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Softmax& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::LayerNorm& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Attention& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Resample& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::SeparableResample& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Interpolate& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::ArgPool& op, const ir::Node& node);
Kernel tuned_kernel(const ir::Determinant& op, const ir::Node& node);
std::optional<Kernel> tuned_kernel(const ir::Fourier& op, const ir::Node& node);

template <class State>
Kernel make_kernel(std::string_view name, State state, std::vector<Needs> needs = {},
                   ir::Extents scalars = {}) {
  Kernel kernel = Kernel::of(std::move(state));
  kernel.name = name;
  kernel.needs = std::move(needs);
  kernel.scalars = std::move(scalars);
  return kernel;
}

// Call::scratch(), for one of the threads that share a kernel's work.
inline std::byte* worker_scratch(Call call, int worker, int64_t bytes) {
  call.worker = worker;
  return call.scratch(bytes);
}

// Lets the kernel write its result over its first operand.
inline Kernel in_place(Kernel kernel) {
  kernel.may_overwrite = {0};
  return kernel;
}

}  // namespace ringlet::cpu
