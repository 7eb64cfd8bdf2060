// A program as data: a flat list of steps that work on a frame's slots and registers.
//
// A register holds one extent. A slot holds one value's memory. A view of a tensor takes no step:
// it is just other registers for the offset and the strides of whatever reads it.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/origin.hpp"
#include "ir/type.hpp"
#include "runtime/kernel.hpp"
#include "runtime/queue.hpp"
#include "support/run_control.hpp"

namespace ringlet::runtime {

using Register = int32_t;
using Registers = std::vector<Register>;
constexpr Register zero_register = 0;

struct ScalarInstruction {
  enum class Kind : uint8_t { multiply_add, floor_div, min, max, broadcast, less, equal, select };
  Kind kind;
  Register result, a, b, c;
};

// How a step reads or writes one value. Only a kernel's operand or a KV cache may be strided.
struct Access {
  int32_t slot = 0;                 // Until memory is planned, the value's storage.
  Register offset = zero_register;  // In bytes.
  bool is_boxed = false;            // Anything but a tensor of known rank.
  bool is_last = false;             // Nothing reads the value again, so the step may take it.
  bool on_device = false;           // Strings in a box stay on the host, whatever this says.
  bool is_part = false;             // A write to some columns of what its slot already holds.
  DType dtype = DType::undefined;
  Registers shape, strides;
  std::vector<int32_t> bound_axes;  // Of a write: those whose registers the step sets.
  // Set where a KV cache crosses a boundary or is written to. It is dense from this axis on, and
  // its rows are `row_stride` elements apart. A write sets that register.
  int32_t row_axis = 0;
  Register row_stride = zero_register;
  int32_t destination = -1;  // Of a write that becomes an output: its place in the plan's list.
};

// An output, and its shape as of the step that computes it.
struct Destination {
  size_t output;
  Registers shape;
};

using DeferredRunner =
    std::function<std::vector<Datum>(std::span<const Datum> operands, const RunControl& control)>;

// What a step does. Each has an execute() in execute.hpp. A `target` is a step's index, and until
// the program is linked a label's number.
namespace step {

// clang-format off
struct Label { int32_t number; };  // Gone once the program is linked.
struct Compute { std::vector<ScalarInstruction> code; };
struct Check { Register condition; std::vector<std::string> text; Registers values; bool is_assumption; };

struct Jump { int32_t target; };
struct JumpUnless { int32_t target; Register condition; };
struct EnterLoop { int32_t target; Register iteration, count; };  // Jumps if there are no trips.
struct RepeatLoop { int32_t target; Register iteration, count, continues; };

// Assigns all reads to all writes at once, and likewise registers, each pair being (to, from).
struct Transfer { std::vector<std::pair<Register, Register>> extents, row_strides; };
struct Release {};  // Lets go of what the written slots hold.
// Starts a scan output, and copies one row to it. `expected` is a count of rows, or zero.
struct StartScanOutput { Register expected, row_bytes; };
struct AppendScanOutput { Register iteration, row_bytes; };
// Writes its later reads, one after another, into the first: a KV cache. They go at its end, unless
// the last read is the starts of an ir::WriteCache.
struct WriteCache {
  int32_t axis;
  Register rows, position_bytes;
  bool is_in_loop, has_starts, wraps, clears_rest;
};

struct Launch {
  Kernel kernel;
  int32_t state;       // Its place among a frame's launches.
  Registers scalars;
  Registers watched;   // If none of these has changed, the kernel is still prepared.
  bool binds = false;  // The kernel gives its results their shapes.
  std::string_view primitive;  // Of its node. Empty for a copy that the runtime added.
  bool may_share = false;  // A copy whose result is its operand's memory, if that turns out dense.
};

struct ToHost { Registers values; };
struct FromScalars { Registers values; };
struct Move { Register bytes; };  // Between the host and the device.

struct SequenceMake {};
struct SequenceInsert { Register position; };
struct SequenceErase { Register position; };
struct SequenceAt { Register position; };
struct SequenceJoin { int64_t axis; bool stack; };
struct Length { Register result; bool of_optional; };
struct Retype { ir::Type::Kind kind; bool is_optional; };
struct Deferred { DeferredRunner run; };
// clang-format on

}  // namespace step

using Action =
    std::variant<step::Label, step::Compute, step::Check, step::Jump, step::JumpUnless,
                 step::EnterLoop, step::RepeatLoop, step::Transfer, step::Release,
                 step::StartScanOutput, step::AppendScanOutput, step::WriteCache, step::Launch,
                 step::ToHost, step::FromScalars, step::Move, step::SequenceMake,
                 step::SequenceInsert, step::SequenceErase, step::SequenceAt, step::SequenceJoin,
                 step::Length, step::Retype, step::Deferred>;

struct Step {
  void (*run)(const Step& step, Frame& frame) = nullptr;
  std::vector<Access> reads, writes;
  Action action;
  ir::Origins origins;
  int32_t scope = 0;  // See lower::Scope.
};

// The step's jump target, if it has one.
int32_t* target_of(Action& action);

struct LinkedProgram {
  std::vector<Step> steps;
  Dims registers;  // Their first values, which constants keep.
  int32_t slot_count = 0;
  int32_t launch_count = 0;
  std::vector<Access> inputs, outputs;
  std::vector<Destination> destinations;
  std::vector<std::pair<int32_t, Tensor>> constants;         // Slots that hold one for good.
  std::vector<std::pair<int32_t, Tensor>> device_constants;  // Until they are uploaded.
  std::vector<int32_t> passing_slots;                        // Those that a run must leave empty.

  std::shared_ptr<std::byte> (*allocate)(int64_t bytes) = allocate_bytes;  // On the host.
  std::function<std::unique_ptr<Queue>()> make_queue;  // Empty if there is no device.
};

// One line for each step.
std::string list_steps(const LinkedProgram& plan);

}  // namespace ringlet::runtime
