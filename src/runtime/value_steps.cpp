// The steps that move values between slots, scan outputs and registers.
#include <algorithm>

#include "runtime/execute.hpp"
#include "support/element.hpp"

namespace ringlet::runtime {
namespace {

// A count is only a promise until the loop has run, so no more than this is set aside on its word.
constexpr int64_t max_trusted_bytes = int64_t{1} << 26;

}  // namespace

void fail_check(const step::Check& action, const int64_t* registers) {
  std::string message = action.text[0];
  for (size_t i = 0; i < action.values.size(); ++i) {
    message += std::to_string(registers[action.values[i]]) + action.text[i + 1];
  }
  if (action.is_assumption) throw BrokenAssumption(message);
  throw Error(ErrorKind::run_error, message);
}

void execute(const step::Transfer& action, const Step& step, Frame& frame) {
  std::vector<Slot>& values = frame.slots_in_transit;
  for (const Access& read : step.reads) values.push_back(frame.fetch(read));
  for (size_t i = 0; i < values.size(); ++i) frame.slot(step.writes[i]) = std::move(values[i]);
  values.clear();

  Dims& extents = frame.extents_in_transit;
  extents.clear();
  for (const auto& [to, from] : action.extents) extents.push_back(frame[from]);
  for (const auto& [to, from] : action.row_strides) extents.push_back(frame[from]);
  const int64_t* next = extents.data();
  for (const auto& [to, from] : action.extents) frame.bind_axis(to, *next++);
  for (const auto& [to, from] : action.row_strides) frame[to] = *next++;
}

void execute(const step::Release& /*action*/, const Step& step, Frame& frame) {
  for (const Access& write : step.writes) frame.slot(write) = {};
}

void execute(const step::StartScanOutput& action, const Step& step, Frame& frame) {
  const int64_t row_bytes = std::clamp<int64_t>(frame[action.row_bytes], 0, max_trusted_bytes);
  const int64_t rows = std::clamp<int64_t>(frame[action.expected], 0, max_trusted_bytes);
  frame.reserve(step.writes[0], std::min(rows * row_bytes, max_trusted_bytes));
}

void execute(const step::AppendScanOutput& action, const Step& step, Frame& frame) {
  require_axis_within_limit(frame[action.iteration] + 1);
  const int64_t row_bytes = frame[action.row_bytes];
  const int64_t filled = frame[action.iteration] * row_bytes;
  Address& output = frame.slot(step.reads[1]).tensor;
  if (filled + row_bytes > output.buffer->capacity) {
    Address larger{frame.pool(output.on_device()).acquire(std::max(2 * filled, filled + row_bytes)),
                   0};
    frame.move_rows({larger}, std::move(output), filled, 1, filled);
    output = std::move(larger);
  }
  const Access& row = step.reads[0];
  frame.copy_rows({output, filled}, {frame.slot(row).tensor, frame[row.offset]}, 1, row_bytes);
}

void execute(const step::ToHost& action, const Step& step, Frame& frame) {
  const DType dtype = step.reads[0].dtype;
  const int64_t size = size_of(dtype);
  const std::byte* element = frame.data(step.reads[0]);
  for (const Register home : action.values) {
    frame[home] = load_integer(dtype, std::exchange(element, element + size));
  }
}

void execute(const step::FromScalars& action, const Step& step, Frame& frame) {
  const DType dtype = step.writes[0].dtype;
  const int64_t size = size_of(dtype);
  std::byte* element = frame.reserve(step.writes[0], size * std::ssize(action.values)).data();
  for (const Register home : action.values) {
    store_integer(dtype, std::exchange(element, element + size), frame[home]);
  }
}

}  // namespace ringlet::runtime
