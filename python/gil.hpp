// Lets go of the GIL while the library works, and takes it back for the library's callbacks.
#pragma once

#include <unistd.h>

#include "texts.hpp"

namespace ringlet::python {

inline thread_local PyThreadState* released_state = nullptr;

inline void release_gil() { released_state = PyEval_SaveThread(); }

// At exit, Python before 3.14 ends a daemon thread here by unwinding its stack, which would release
// Python's objects without the GIL. The thread sleeps for good instead, as it does from 3.14.
inline void retake_gil() {
  try {
    PyEval_RestoreThread(released_state);
  } catch (...) {
    while (true) pause();
  }
}

// `action` calls the library, and so does not throw.
template <class Action>
void without_gil(const Action& action) {
  release_gil();
  const RingletStatus status = action();
  retake_gil();
  check(status);
}

// For a callback within without_gil(). `action` must not throw.
template <class Action>
bool with_gil(const Action& action) {
  retake_gil();
  const bool answer = action();
  release_gil();
  return answer;
}

}  // namespace ringlet::python
