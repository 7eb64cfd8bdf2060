#include "provider/exec/watch.hpp"

#include <unordered_map>

#include "provider/exec/comparison.hpp"
#include "provider/exec/registration.hpp"
#include "provider/exec/requests.hpp"
#include "support/threads/fork_safe_mutex.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::provider {
namespace {

// A call that can be made on either session.
using SessionCall = std::function<OrtStatus*(OrtSession* session)>;

class SessionWatch {
 public:
  SessionWatch(Record& record, std::function<Owned<OrtSession>()> make_twin)
      : record_(record), make_twin_(std::move(make_twin)) {}

  Record& record() const { return record_; }
  bool has_given_up() const { return has_given_up_; }

  // Null if there can be none.
  OrtSession* twin() {
    std::call_once(twin_made_, [&] {
      const tools::Stopwatch loading;
      try {
        twin_ = make_twin_();
        record_.cpu_load_seconds += loading.seconds();
      } catch (const std::exception& error) {
        write_text(record_.cpu_failure, error.what());
      }
    });
    return twin_.get();
  }

  // `seconds` is set only if Ringlet answered.
  OrtStatus* run(OrtSession* session, const SessionCall& call, std::optional<double>& seconds) {
    if (has_given_up_) return run_on_twin(call);
    const tools::Stopwatch running;
    OrtStatus* status = call(session);
    if (status == nullptr) seconds = running.seconds();
    return settle(status, seconds.value_or(0), call);
  }

  // Counts a call, or makes it again on the twin if Ringlet may be at fault. If that works, the
  // twin takes all later ones too. If not, its error is the one that the application is used to.
  OrtStatus* settle(OrtStatus* status, double seconds, const SessionCall& call) {
    if (status == nullptr) {
      ++record_.calls;
      record_.seconds += seconds;
      return nullptr;
    }
    const std::string failure = ort().GetErrorMessage(status);
    const auto says = [&](const char* words) { return failure.find(words) != std::string::npos; };
    if (!says("Ringlet") || says("terminate flag") || twin() == nullptr) return status;
    ort().ReleaseStatus(status);
    status = run_on_twin(call);
    if (status == nullptr && !has_given_up_.exchange(true)) write_text(record_.failure, failure);
    return status;
  }

 private:
  OrtStatus* run_on_twin(const SessionCall& call) {
    OrtStatus* status = call(twin_.get());
    if (status == nullptr) ++record_.reruns;
    return status;
  }

  // Many applications release theirs too early, which only a session with a plugin minds.
  Owned<OrtEnv> environment_ = share_environment();
  Record& record_;
  std::function<Owned<OrtSession>()> make_twin_;
  std::once_flag twin_made_;
  Owned<OrtSession> twin_{nullptr, nullptr};
  std::atomic<bool> has_given_up_ = false;
};

// It is never destroyed, as applications release sessions in their own static destructors.
auto& session_watches = *new std::unordered_map<const OrtSession*, std::unique_ptr<SessionWatch>>;
ForkSafeMutex watches_mutex;

SessionWatch* watch_of(const OrtSession* session) {
  const std::scoped_lock lock(watches_mutex);
  const auto found = session_watches.find(session);
  if (found == session_watches.end() || found->second->record().claimed == 0) return nullptr;
  return found->second.get();
}

void release_watched(OrtSession* session) {
  std::unique_lock lock(watches_mutex);
  const auto watch = session_watches.extract(session);
  lock.unlock();
  ort().ReleaseSession(session);
}

template <class... Arguments>
OrtStatus* run_watched(OrtSession* session, Arguments... arguments) noexcept {
  const PlainRun run{arguments...};
  SessionWatch* watch = watch_of(session);
  if (watch == nullptr) return run(session);
  std::optional<Rehearsal> rehearsal;
  if (exec_flags().compares && !watch->has_given_up() && watch->twin() != nullptr) {
    rehearsal = rehearse(run, *watch->twin(), *session, watch->record());
  }
  std::optional<double> seconds;
  OrtStatus* status = watch->run(session, std::cref(run), seconds);
  if (rehearsal && seconds) compare_with(*rehearsal, run, *seconds, watch->record());
  return status;
}

void note_uncompared(SessionWatch& watch, const char* function) {
  if (!exec_flags().compares) return;
  write_text(watch.record().cpu_failure, fmt::format("only Run is compared, not {}", function));
}

// A binding holds only values and names, so it serves the twin too.
OrtStatus* run_bound(OrtSession* session, const OrtRunOptions* options,
                     const OrtIoBinding* binding) noexcept {
  const auto call = [&](OrtSession* each) { return ort().RunWithBinding(each, options, binding); };
  SessionWatch* watch = watch_of(session);
  if (watch == nullptr) return call(session);
  note_uncompared(*watch, "RunWithBinding");
  std::optional<double> seconds;
  return watch->run(session, call, seconds);
}

struct PendingRun {
  SessionWatch* watch;
  bool is_on_twin;
  PlainRun run;
  RunAsyncCallbackFn callback;
  void* user_data;
  tools::Stopwatch running;
};

void finish_pending(void* context, OrtValue** /*outputs*/, size_t /*count*/, OrtStatus* status) {
  const std::unique_ptr<PendingRun> pending(static_cast<PendingRun*>(context));
  const auto& [watch, is_on_twin, run, callback, user_data, running] = *pending;
  if (!is_on_twin) status = watch->settle(status, running.seconds(), std::cref(run));
  if (is_on_twin && status == nullptr) ++watch->record().reruns;
  callback(user_data, run.outputs, status == nullptr ? run.output_count : 0, status);
}

OrtStatus* run_later(OrtSession* session, const OrtRunOptions* options,
                     const char* const* input_names, const OrtValue* const* inputs,
                     size_t input_count, const char* const* output_names, size_t output_count,
                     OrtValue** outputs, RunAsyncCallbackFn callback, void* user_data) noexcept {
  const auto start = [&](OrtSession* each, RunAsyncCallbackFn finish, void* context) {
    return ort().RunAsync(each, options, input_names, inputs, input_count, output_names,
                          output_count, outputs, finish, context);
  };
  SessionWatch* watch = watch_of(session);
  if (watch == nullptr) return start(session, callback, user_data);
  note_uncompared(*watch, "RunAsync");
  const PlainRun run{options,      input_names,  inputs, input_count,
                     output_names, output_count, outputs};
  return guarded([&] {
    auto pending = std::make_unique<PendingRun>(
        PendingRun{watch, watch->has_given_up(), run, callback, user_data});
    check(start(pending->is_on_twin ? watch->twin() : session, finish_pending, pending.get()));
    std::ignore = pending.release();
  });
}

}  // namespace

void watch_runs(OrtApi& table) {
  table.Run = run_watched;
  table.RunWithBinding = run_bound;
  table.RunAsync = run_later;
  table.ReleaseSession = release_watched;
}

void stand_by(OrtSession& session, Record& record, std::function<Owned<OrtSession>()> make_twin) {
  auto watch = std::make_unique<SessionWatch>(record, std::move(make_twin));
  // While the model's file is still there.
  if (exec_flags().compares && record.claimed > 0) watch->twin();
  const std::scoped_lock lock(watches_mutex);
  session_watches[&session] = std::move(watch);
}

}  // namespace ringlet::provider
