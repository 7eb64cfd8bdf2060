#include "tools/profile/workload.hpp"

#include "tools/describe.hpp"
#include "tools/inputs/inputs.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::tools {
namespace {

constexpr int64_t prompt_chunk = 256;  // Bounds the logits of a model that gives every position's.
constexpr int64_t steps_from_prompt = 32;  // Then the stream goes back, to stay near its depth.

}  // namespace

Workload::Workload(Model model, const Settings& settings, Console& console)
    : model_(std::move(model)) {
  if (settings.depth) {
    depth_ = *settings.depth;
    start_stream(settings, console);
  } else {
    inputs_ = gather_inputs(model_, settings.given, console);
  }
  // They are copied, or every run would pay for how a file happens to be laid out.
  for (Datum& input : inputs_) {
    for (Tensor& tensor : input.tensors) tensor = tensor.clone();
  }
}

void Workload::start_stream(const Settings& settings, Console& console) {
  decoder_ = Decoder::find(model_);
  if (!decoder_) {
    throw UsageError(
        "depth needs a decoder: a model that reads input_ids or inputs_embeds, and has outputs "
        "named present* for inputs named past*");
  }
  std::vector<Request> requests = read_requests(model_, settings.given);
  const Symbols symbols = read_symbols(settings.given);
  batch_ = decoder_->step_of(requests, symbols).batch;
  const std::vector<Datum> of_step = decoder_->inputs_of({batch_, 0, 1});
  for (size_t i = 0; i < requests.size(); ++i) {
    if (decoder_->is_state(i) || !of_step[i].tensors.empty()) requests[i] = {.value = Datum()};
  }
  inputs_ =
      fill_inputs(model_.inputs(), requests, symbols, model_.options().seed.value_or(0), console);
  stream_.emplace(model_, decoder_->links(), decoder_->first_states(batch_, symbols));

  const Progress progress(console, "reading a prompt");
  while (position_ < depth_) {
    prompt_seconds_ += step(std::min(prompt_chunk, depth_ - position_), console.control);
    progress.advance(static_cast<double>(position_) / static_cast<double>(depth_));
  }
  after_prompt_ = stream_;
}

std::string Workload::conditions() const {
  return fmt::format("{}, {}{}", model_.options().target, counted(model_.threads(), "thread"),
                     stream_ ? ", a step after " + counted(depth_, "token") : "");
}

double Workload::step(int64_t tokens, const RunControl& control) {
  std::vector<Datum> inputs = decoder_->inputs_of({batch_, position_, tokens});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensors.empty()) inputs[i] = inputs_[i];
  }
  const Stopwatch watch;
  stream_->run(inputs, control);
  position_ += tokens;
  return watch.seconds();
}

void Workload::restart() {
  stream_ = after_prompt_;
  position_ = depth_;
}

double Workload::run(const RunControl& control) {
  if (!stream_) {
    const Stopwatch watch;
    model_.run(inputs_, control);
    return watch.seconds();
  }
  if (position_ == depth_ + steps_from_prompt) restart();
  // A fork's first step may copy the caches, as a plain stream's would not.
  if (position_ == depth_) step(1, control.for_part());
  return step(1, control);
}

}  // namespace ringlet::tools
