// The C interface's streams, which refuse any other use while they run.
#include "api/c/errors.hpp"
#include "api/c/handles.hpp"
#include "support/threads/fork_safe_mutex.hpp"

using namespace ringlet;

struct RingletStream {
 public:
  explicit RingletStream(Stream stream) : stream_(std::move(stream)) {
    for (const auto& [output, input] : stream_.links()) links_.push_back({output, input});
  }

  const std::vector<RingletLink>& links() const { return links_; }

  // For all but running. These take turns, so many threads may fork one stream.
  template <class Action>
  auto use(const Action& action) const {
    const std::scoped_lock lock(mutex_);
    if (is_running_) {
      fail(ErrorKind::invalid_input,
           "the stream is already running; give each thread a fork of its own");
    }
    return action(stream_);
  }

  void run(RingletCall& call) {
    use([&](Stream& /*stream*/) { is_running_ = true; });
    const auto finish = [](std::atomic<bool>* is_running) { *is_running = false; };
    const std::unique_ptr<std::atomic<bool>, decltype(finish)> running(&is_running_);
    call.run(&stream_);
  }

 private:
  mutable ForkSafeMutex mutex_;
  mutable Stream stream_;
  std::atomic<bool> is_running_ = false;
  std::vector<RingletLink> links_;
};

namespace ringlet::c {
namespace {

Datum state_of(const Model& model, size_t input, const RingletValue& value) {
  const Subject subject = input_subject(model, input);
  Datum datum;
  borrow(value, subject, datum);
  copy_strings(datum, subject);
  return datum;
}

}  // namespace
}  // namespace ringlet::c

RingletStatus ringlet_stream_create(const RingletModel* model, const RingletFeedback* feedback,
                                    size_t count, const RingletValue* initial,
                                    RingletStream** stream) {
  return c::create(stream, [&] {
    const Model& source = c::required(model, "the model")->model;
    if (count > 0) c::required(feedback, "the feedback");
    std::vector<std::pair<std::string, std::string>> pairs;
    for (const auto& [output, input] : std::span(feedback, count)) {
      pairs.emplace_back(c::required(output, "an output's name"),
                         c::required(input, "an input's name"));
    }
    std::vector<Datum> values;
    for (size_t i = 0; initial != nullptr && i < source.inputs().size(); ++i) {
      values.push_back(c::state_of(source, i, initial[i]));
    }
    return new RingletStream(Stream(source, pairs, values));
  });
}

RingletStatus ringlet_stream_fork(const RingletStream* stream, RingletStream** fork) {
  return c::create(fork, [&] {
    return c::required(stream, "the stream")->use([](const Stream& original) {
      return new RingletStream(original);
    });
  });
}

void ringlet_stream_free(RingletStream* stream) { delete stream; }

const RingletLink* ringlet_stream_links(const RingletStream* stream, size_t* count) {
  if (count != nullptr) *count = stream != nullptr ? stream->links().size() : 0;
  return stream != nullptr ? stream->links().data() : nullptr;
}

RingletStatus ringlet_stream_run(RingletStream* stream, RingletCall* call) {
  return c::guarded(
      [&] { c::required(stream, "the stream")->run(*c::required(call, "the call")); });
}

RingletStatus ringlet_stream_state(const RingletStream* stream, size_t input,
                                   RingletResult** state) {
  return c::create(state, [&] {
    auto result = std::make_unique<RingletResult>();
    c::required(stream, "the stream")->use([&](const Stream& idle) {
      c::input_subject(idle.model(), input);
      result->assign(idle.state(input));
    });
    return result.release();
  });
}

RingletStatus ringlet_stream_set_state(RingletStream* stream, size_t input, RingletValue state) {
  return c::guarded([&] {
    c::required(stream, "the stream")->use([&](Stream& idle) {
      idle.set_state(input, c::state_of(idle.model(), input, state));
    });
  });
}

RingletStatus ringlet_stream_rewind(RingletStream* stream, int64_t count) {
  return c::guarded(
      [&] { c::required(stream, "the stream")->use([&](Stream& idle) { idle.rewind(count); }); });
}

RingletStatus ringlet_stream_select(RingletStream* stream, const int64_t* rows, size_t count,
                                    const RingletStream* other) {
  return c::guarded([&] {
    if (count > 0) c::required(rows, "the rows");
    // A fork spares holding two locks at once.
    std::optional<Stream> fork;
    if (other != nullptr) other->use([&](const Stream& idle) { fork.emplace(idle); });
    c::required(stream, "the stream")->use([&](Stream& idle) {
      idle.select({rows, count}, fork ? &*fork : nullptr);
    });
  });
}

RingletStatus ringlet_stream_reset(RingletStream* stream) {
  return c::guarded(
      [&] { c::required(stream, "the stream")->use([](Stream& idle) { idle.reset(); }); });
}
