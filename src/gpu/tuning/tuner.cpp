#include "gpu/tuning/tuner.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

#include "gpu/tuning/search.hpp"
#include "ir/text/formula_text.hpp"
#include "runtime/frame.hpp"
#include "support/budget.hpp"

namespace ringlet::gpu {
namespace {

using runtime::Call;
using runtime::View;

// A step that touches less takes as long as its launch does, whatever its variant.
constexpr int64_t heavy_step_elements = 1 << 14;
constexpr int64_t usual_multiple = 8;  // Of elements, for a kernel to load vectors.

// A small size is a class of its own. Others round up to 12, 16, 24, 32, 48 and so on, and are
// marked if they are ragged.
std::string size_class(int64_t size) {
  if (size <= usual_multiple) return std::to_string(size);
  const uint64_t power = std::bit_ceil(static_cast<uint64_t>(size));
  return fmt::format("{}{}", size <= power / 4 * 3 ? power / 4 * 3 : power,
                     size % usual_multiple != 0 ? "-" : "");
}

// A few last places of the type, or for a wide one what the order of a long sum may change.
double tolerance_of(DType dtype) {
  if (!is_float(dtype)) return 0;
  if (dtype == DType::f64) return 1e-12;
  if (dtype == DType::f32) return 1e-4;
  return dtype == DType::f16 ? 4e-3 : 3e-2;
}

// What tuning keeps of a node.
struct TunedNode {
  TunedNode(const ir::Node& node, std::string_view kernel, DType narrow)
      : name(kernel), tolerance(tolerance_of(narrow)) {
    const auto note_type = [&](const ir::Value* value) {
      identity += fmt::format(" {}/{}", value->dtype(), value->shape().size());
      tolerance = std::max(tolerance, tolerance_of(value->dtype()));
    };
    const bool is_fusion = node.is<ir::Fusion>();
    for (const ir::Value* operand : is_fusion ? captures_of(node.region()) : node.operands()) {
      const auto* packed = operand->made_by<ir::Packed>();
      const bool is_factor = node.traits().has(ir::Traits::contraction) && takes_noise.size() < 2;
      takes_noise.push_back(packed == nullptr && (is_factor || is_float(operand->dtype())));
      note_type(operand);
      if (packed == nullptr) continue;
      identity += fmt::format(" {} {} {}", packed->format, packed->data.dtype,
                              to_string(packed->parameters));
    }
    for (const ir::Value* result : node.results()) note_type(result);
    note_attributes(node);
    if (is_fusion) walk(node.region(), [&](const ir::Node& inner) { note_attributes(inner); });
  }

  void note_attributes(const ir::Node& node) {
    for (const ir::Field& field : fields_of(node.op)) {
      std::visit([&](const auto& value) { identity += " " + spell(value); }, field.value);
    }
  }

  static std::string spell(const ir::Formula* formula) {
    return formula->empty() ? "" : ir::spell_formula(*formula);
  }
  static std::string spell(const Dims* numbers) { return to_string(*numbers); }
  static std::string spell(const int64_t* number) { return std::to_string(*number); }
  static std::string spell(const bool* flag) { return *flag ? "yes" : "no"; }
  static std::string spell(ir::Field::Enum choice) { return std::to_string(*choice.value); }
  static std::string spell(const void* /*extents_or_data*/) { return {}; }

  std::string_view name;
  std::string identity;  // Equal for nodes whose kernels differ only in their sizes.
  std::vector<bool> takes_noise;
  double tolerance;
};

bool is_heavy(const Call& call) {
  int64_t elements = 0;
  for (const std::span<View> views : {call.operands, call.results}) {
    for (const View& view : views) elements += std::min(view.size(), heavy_step_elements);
  }
  return elements >= heavy_step_elements;
}

std::string key_of(const TunedNode& node, const Call& call, std::span<const Choice> defaults) {
  std::string key = std::string(node.name) + node.identity;
  for (const View& operand : call.operands) {
    key += ' ';
    for (int axis = 0; axis < operand.rank(); ++axis) {
      key += operand.shape[axis] > 1 && operand.strides[axis] == 1 ? '1' : '.';
    }
  }
  for (const Choice& choice : defaults) {
    key += '\n' + choice.name;
    for (const int64_t size : choice.sizes) key += ' ' + size_class(size);
    for (const std::string& variant : choice.variants) key += ' ' + variant;
  }
  return key;
}

// Steps that were timed together would slow each other.
std::unique_lock<std::timed_mutex> wait_for_turn(const Call& call) {
  static std::timed_mutex turn;
  std::unique_lock lock(turn, std::defer_lock);
  while (!lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(20))) {
    call.frame->control().poll(0);
    Budget::check_time();
  }
  return lock;
}

class TunedKernel {
 public:
  TunedKernel(TunedNode node, runtime::KernelState kernel, Winners& winners)
      : node_(std::make_shared<TunedNode>(std::move(node))),
        kernel_(std::move(kernel)),
        winners_(&winners) {}

  void prepare(const Call& call) {
    const std::vector<Choice> defaults = prepare_with({}, kernel_, call);
    untuned_.reset();
    if (defaults.empty() || !is_heavy(call)) return;
    Untuned step{key_of(*node_, call, defaults), picks_of(defaults), defaults[0].sizes};
    if (!take_winner(step, call)) untuned_ = std::move(step);
  }

  void run(Call& call) {
    if (untuned_) tune(*untuned_, call);
    untuned_.reset();
    kernel_.run(call);
  }

  int64_t multiply_adds(const Call& call) const { return kernel_.multiply_adds(call); }
  int64_t iterations() const { return kernel_.iterations(); }

 private:
  struct Untuned {
    std::string key;
    Picks defaults;
    Dims sizes;
  };

  // If these shapes do not offer all of its picks, the rest have never been checked together.
  bool take_winner(const Untuned& step, const Call& call) {
    const std::optional<Picks> winner = winners_->find(step.key);
    if (!winner || *winner == step.defaults) return winner.has_value();
    runtime::KernelState kernel = kernel_;
    if (picks_of(prepare_with(*winner, kernel, call)) == *winner) kernel_ = std::move(kernel);
    return true;
  }

  void tune(const Untuned& step, const Call& call) {
    const std::unique_lock turn = wait_for_turn(call);
    winners_->reload();
    if (take_winner(step, call)) return;
    call.frame->wait();  // An earlier step's bad index is that step's error.
    const std::string title = fmt::format("{} {}", node_->name, to_string(step.sizes));
    std::optional<Testbed> testbed;
    try {
      testbed.emplace(call, node_->takes_noise, node_->tolerance).expect_as(kernel_);
    } catch (const Error& error) {
      // The device may have no room for the copies. Any other fault will come again.
      return report_tuning(fmt::format("cannot tune {}: {}", title, error.cause()));
    }
    const Picks winner = find_fastest(kernel_, call, *testbed, title);
    try {
      winners_->add(step.key, winner);
    } catch (const Error& error) {
      report_tuning(fmt::format("the next load will tune this again: {}", error.cause()));
    }
    take_winner(step, call);
  }

  std::shared_ptr<const TunedNode> node_;
  runtime::KernelState kernel_;
  Winners* winners_;
  std::optional<Untuned> untuned_;
};

std::string describe_device(Device& device, std::string_view setting) {
  std::string text = fmt::format("{}\n{}\n{}", device.name, device.compiler, setting);
  for (const std::string& library : device.libraries()) text += '\n' + library;
  return text;
}

}  // namespace

Tuner::Tuner(Device& device, std::string_view setting, DType narrow, const std::string& folder)
    : narrow_(narrow), winners_(folder, describe_device(device, setting)) {}

runtime::Kernel Tuner::tuned(const ir::Node& node, runtime::Kernel kernel) {
  // A trial must give the same results each time, in memory whose size is known beforehand.
  if (!node.binds.empty() || node.is<ir::Random>()) return kernel;
  kernel.state = runtime::KernelState::of(
      TunedKernel(TunedNode(node, kernel.name, narrow_), std::move(kernel.state), winners_));
  return kernel;
}

}  // namespace ringlet::gpu
