#include "provider/run/fused_node.hpp"

#include <algorithm>
#include <bit>

#include "provider/host/values.hpp"
#include "provider/run/threads.hpp"

namespace ringlet::provider {
namespace {

constexpr uint64_t device_result_alignment = 64;  // As gpu/launch.hpp promises to kernels.

std::unordered_map<std::string_view, size_t> slots_by_name(const Values& values) {
  std::unordered_map<std::string_view, size_t> slots;
  for (size_t slot = 0; slot < values.size(); ++slot) slots.emplace(name_of(values[slot]), slot);
  return slots;
}

// Claims leave the others out, but an EPContext node may have been saved by another provider.
void require_plain_tensors(std::span<const Port> ports) {
  for (const Port& port : ports) {
    if (can_be_on_device(port.type)) continue;
    fail(ErrorKind::unsupported, "{} cannot be in device memory, so this model needs {}",
         quote(port.name), provider_name);
  }
}

}  // namespace

// One run.
class FusedNode::Call {
 public:
  Call(const FusedNode& node, OrtKernelContext& context) : node_(node), context_(context) {
    const std::vector<Port>& ports = node.region_->model().inputs();
    inputs_.reserve(ports.size());
    borrowed_.reserve(ports.size());
    for (size_t i = 0; i < ports.size(); ++i) {
      const OrtValue* value = input_of(context, node.input_slots_[i]);
      Datum& input = inputs_.emplace_back(view_input(value, ports[i].type));
      if (input.kind != Datum::Kind::tensor) continue;
      Tensor& tensor = input.tensors.front();
      // Even a provider with a device is given some tensors on the host.
      tensor.on_device =
          node.memory_ != nullptr && tensor.size() > 0 && node.memory_->holds(*value);
      borrowed_.emplace_back(tensor.data, tensor.bytes());
    }
  }

  void run() {
    node_.notice_.offer_to_session(context_);
    const BorrowedPool borrowed_pool(context_);
    RunControl control = node_.watch_.control();
    control.outputs_on_device = node_.memory_ != nullptr;
    control.place_output = [this](size_t index, DType dtype, DimsView shape) {
      return place(index, dtype, shape);
    };
    control.is_bound_over = [this](size_t index, DType dtype, DimsView shape,
                                   const std::byte* input) {
      const std::span<std::byte> memory = memory_of(index, dtype, shape);
      return memory.data() == input && count_overlapping_inputs(memory) == 1;
    };
    const std::vector<Datum> results = node_.region_->model_for(inputs_).run(inputs_, control);
    for (size_t index = 0; index < results.size(); ++index) finish(index, results[index]);
  }

 private:
  // The host sizes an output by its own idea of the type.
  void check_type(size_t index, Datum::Kind kind, DType dtype) const {
    if (kind != Datum::Kind::tensor || dtype != node_.outputs_[index].dtype) {
      fail(ErrorKind::internal, "output {} is not the {} tensor that ONNX Runtime expects",
           quote(node_.region_->model().outputs()[index].name), node_.outputs_[index].dtype);
    }
  }

  // Empty if the output cannot be computed in the memory that the host has for it.
  std::span<std::byte> memory_of(size_t index, DType dtype, DimsView shape) const {
    const std::optional<size_t> slot = node_.outputs_[index].slot;
    if (!slot || !has_host_layout(dtype)) return {};
    check_type(index, Datum::Kind::tensor, dtype);
    OrtValue& output = make_output(context_, *slot, shape);
    std::byte* data = elements_of(output);
    if (node_.memory_ != nullptr &&
        (!node_.memory_->holds(output) ||
         std::bit_cast<uint64_t>(data) % device_result_alignment != 0)) {
      return {};
    }
    return {data, static_cast<size_t>(byte_count(dtype, shape))};
  }

  int64_t count_overlapping_inputs(std::span<const std::byte> memory) const {
    return std::ranges::count_if(borrowed_, [&](std::span<const std::byte> input) {
      return std::less()(input.data(), memory.data() + memory.size()) &&
             std::less()(memory.data(), input.data() + input.size());
    });
  }

  // With IOBinding an output may be given an input's memory. Unless it is a KV cache that is
  // updated in place, it is then written after the run.
  std::byte* place(size_t index, DType dtype, DimsView shape) const {
    const std::span<std::byte> memory = memory_of(index, dtype, shape);
    return count_overlapping_inputs(memory) > 0 ? nullptr : memory.data();
  }

  // An output that is never made is an empty optional. One that was placed has no owner.
  void finish(size_t index, const Datum& result) const {
    const std::optional<size_t> slot = node_.outputs_[index].slot;
    if (!slot || result.kind == Datum::Kind::absent) return;
    check_type(index, result.kind, result.tensors.empty() ? DType{} : result.tensor().dtype);
    const Tensor& tensor = result.tensor();
    if (!tensor.owner && tensor.size() > 0) return;
    OrtValue& output = make_output(context_, *slot, tensor.shape);
    if (node_.memory_ == nullptr) return write_output(output, tensor);
    node_.memory_->copy(tensor, {tensor.dtype, tensor.shape, tensor.strides, elements_of(output),
                                 nullptr, node_.memory_->holds(output)});
  }

  const FusedNode& node_;
  OrtKernelContext& context_;
  std::vector<Datum> inputs_;
  std::vector<std::span<const std::byte>> borrowed_;
};

FusedNode::FusedNode(Claim claim, const OrtNode& node, Notice& notice, RunWatch& watch,
                     DeviceMemory* memory)
    : OrtNodeComputeInfo{ORT_API_VERSION},
      region_(std::move(claim.region)),
      notice_(notice),
      watch_(watch),
      memory_(memory) {
  const Model& model = region_->model();
  if (model.inputs().size() > claim.inputs.size() ||
      model.outputs().size() != claim.outputs.size()) {
    fail(ErrorKind::invalid_model,
         "an EPContext node has {} inputs and {} outputs, but its compiled model has {} and {}",
         claim.inputs.size(), claim.outputs.size(), model.inputs().size(), model.outputs().size());
  }
  claim.inputs.resize(model.inputs().size());  // The rest are kept constants.
  const auto input_slots = slots_by_name(inputs_of(node));
  for (const std::string& name : claim.inputs) {
    const auto slot = input_slots.find(name);
    if (slot == input_slots.end()) {
      fail(ErrorKind::internal, "ONNX Runtime does not pass {} to a fused node", quote(name));
    }
    input_slots_.push_back(slot->second);
  }
  const Values wanted = outputs_of(node);
  auto output_slots = slots_by_name(wanted);
  for (const std::string& name : claim.outputs) {
    Output& output = outputs_.emplace_back();
    if (const auto slot = output_slots.extract(name)) {
      output = {slot.mapped(), declared_type(*wanted[slot.mapped()]).dtype};
    }
  }
  if (!output_slots.empty()) {
    fail(ErrorKind::internal, "ONNX Runtime wants {} from a fused node that does not give it",
         quote(output_slots.begin()->first));
  }
  if (memory != nullptr) {
    require_plain_tensors(model.inputs());
    require_plain_tensors(model.outputs());
  }

  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { Call(*static_cast<FusedNode*>(self), *context).run(); });
  };
}

}  // namespace ringlet::provider
