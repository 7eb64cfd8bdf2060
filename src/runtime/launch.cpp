// The step that runs a kernel.
#include <algorithm>

#include "runtime/execute.hpp"

namespace ringlet::runtime {
namespace {

void create(const step::Launch& action, const Step& step, Frame& frame, Launched& state) {
  size_t numbers = action.scalars.size();
  for (const auto* accesses : {&step.reads, &step.writes}) {
    for (const Access& access : *accesses) numbers += 2 * access.shape.size();
  }
  state.numbers.resize(numbers);
  state.watched.resize(action.watched.size());
  state.result_bytes.resize(step.writes.size());
  state.views.resize(step.reads.size() + step.writes.size());
  state.call = {.operands = std::span(state.views).first(step.reads.size()),
                .results = std::span(state.views).last(step.writes.size()),
                .threads = &frame.threads(),
                .frame = &frame};
  state.kernel = action.kernel.state;
}

[[gnu::noinline]] void prepare(const step::Launch& action, const Step& step, Frame& frame,
                               Launched& state) {
  state.is_prepared = false;
  if (!state.kernel) create(action, step, frame, state);

  int64_t* next = state.numbers.data();
  const auto load = [&](const Registers& homes, size_t count) {
    for (size_t i = 0; i < count; ++i) next[i] = i < homes.size() ? frame[homes[i]] : 0;
    return DimsView(std::exchange(next, next + count), count);
  };
  const auto describe = [&](const Access& access, View& view) {
    view.dtype = access.dtype;
    view.shape = load(access.shape, access.shape.size());
    view.strides = load(access.strides, access.shape.size());
  };
  Call& call = state.call;
  for (size_t i = 0; i < step.reads.size(); ++i) {
    describe(step.reads[i], call.operands[i]);
    byte_count(call.operands[i].dtype, call.operands[i].shape);  // A broadcast may overflow.
  }
  state.is_empty = !action.binds && !action.kernel.runs_when_empty;
  for (size_t i = 0; i < step.writes.size(); ++i) {
    describe(step.writes[i], call.results[i]);
    if (action.binds) continue;
    state.result_bytes[i] = byte_count(call.results[i].dtype, call.results[i].shape);
    state.is_empty &= state.result_bytes[i] == 0;
  }
  call.scalars = load(action.scalars, action.scalars.size());
  if (!state.is_empty) state.kernel.prepare(call);

  for (size_t i = 0; i < action.watched.size(); ++i) state.watched[i] = frame[action.watched[i]];
  state.is_prepared = true;
}

void point(View& view, const Address& address, int64_t offset) {
  view.buffer = address.buffer.get();
  view.offset = address.offset + offset;
  view.data = view.buffer->base + view.offset;
}

}  // namespace

void execute(const step::Launch& action, const Step& step, Frame& frame) {
  Launched& state = frame.launched(action);
  bool is_stale = !state.is_prepared;
  for (size_t i = 0; i < state.watched.size(); ++i) {
    is_stale |= state.watched[i] != frame[action.watched[i]];
  }
  if (is_stale) prepare(action, step, frame, state);

  View* view = state.views.data();
  for (const Access& read : step.reads) point(*view++, frame.slot(read).tensor, frame[read.offset]);
  if (action.may_share && is_dense(state.views[0].shape, state.views[0].strides)) {
    Address& result = frame.slot(step.writes[0]).tensor = frame.slot(step.reads[0]).tensor;
    result.offset += frame[step.reads[0].offset];
    return point(*view, result, 0);
  }
  if (!action.binds) {
    const int64_t* bytes = state.result_bytes.data();
    for (const Access& write : step.writes) {
      if (write.is_part) {
        point(*view++, frame.slot(write).tensor, frame[write.offset]);
      } else {
        point(*view++, frame.reserve(write, *bytes++), 0);
      }
    }
  }
  if (!state.is_empty) state.kernel.run(state.call);
  frame.finish_writing();
}

View& Call::shape_result(size_t index, DimsView shape) {
  const Access& write = frame->current_step().writes[index];
  for (const int32_t axis : write.bound_axes) frame->bind_axis(write.shape[axis], shape[axis]);
  View& view = results[index];
  // Both spans point into the launch's own numbers.
  auto* extents = const_cast<int64_t*>(view.shape.data());
  auto* strides = const_cast<int64_t*>(view.strides.data());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    extents[axis] = shape[axis];
    strides[axis] = stride;
  }
  point(view, frame->reserve(write, byte_count(view.dtype, shape)), 0);
  return view;
}

std::byte* Call::scratch(int64_t bytes) const {
  return worker < 0 ? frame->scratch(bytes) : frame->worker_scratch(worker, bytes);
}

char* Call::characters(int64_t count) const { return frame->characters(count); }

std::string_view Call::keep(std::string_view text) const {
  char* room = characters(std::ssize(text));
  return {room, std::ranges::copy(text, room).out};
}

}  // namespace ringlet::runtime
