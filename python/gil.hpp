// Lets go of the GIL while the library works, and takes it back for the library's callbacks.
#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "texts.hpp"

namespace ringlet::python {

inline thread_local PyThreadState* released_state = nullptr;

inline void release_gil() { released_state = PyEval_SaveThread(); }

inline void retake_gil() {
  parking_at_exit([] { PyEval_RestoreThread(released_state); });
}

// What a custom operator raised, until the call into the library returns. It owns a reference.
inline thread_local PyObject* raised_by_callback = nullptr;

// An Exception is the cause of the library's error. Anything else goes on as it was.
inline void check_after_callback(RingletStatus status) {
  const nb::object raised = nb::steal(std::exchange(raised_by_callback, nullptr));
  if (PyErr_GivenExceptionMatches(raised.ptr(), PyExc_Exception) == 0) {
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
    throw nb::python_error();
  }
  try {
    check(status);
  } catch (const nb::python_error& error) {
    if (status == RINGLET_RUN_ERROR)
      PyException_SetCause(error.value().ptr(), raised.inc_ref().ptr());
    throw;
  }
}

// `action` calls the library, and so does not throw.
template <class Action>
void without_gil(const Action& action) {
  release_gil();
  const RingletStatus status = action();
  retake_gil();
  raised_by_callback != nullptr ? check_after_callback(status) : check(status);
}

// For a callback within without_gil(). `action` must not throw.
template <class Action>
bool with_gil(const Action& action) {
  retake_gil();
  const bool answer = action();
  release_gil();
  return answer;
}

// Lets Python's signal handlers run during a long run, so that Ctrl-C ends it.
class SignalWatch {
 public:
  static bool poll(void* self) { return static_cast<SignalWatch*>(self)->is_interrupted(); }

 private:
  using Clock = std::chrono::steady_clock;
  // Feels immediate, and is long beside the 5 ms for which another thread may keep the GIL.
  static constexpr std::chrono::milliseconds period{100};

  bool is_interrupted() {
    const Clock::time_point now = Clock::now();
    if (!due_) due_ = now + period;
    if (now < *due_) return false;
    due_ = now + period;
    return with_gil([] { return PyErr_CheckSignals() != 0; });
  }

  std::optional<Clock::time_point> due_;
};

}  // namespace ringlet::python
