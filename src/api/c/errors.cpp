#include "api/c/errors.hpp"

#include <new>

namespace ringlet::c {
namespace {

// Keeping the exception keeps its message, with no allocation that could fail.
struct Failure {
  std::exception_ptr exception;
  const char* message = "";
};
thread_local Failure last_failure;

RingletStatus status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_model: return RINGLET_INVALID_MODEL;
    case ErrorKind::unsupported: return RINGLET_UNSUPPORTED;
    case ErrorKind::invalid_input: return RINGLET_INVALID_INPUT;
    case ErrorKind::run_error: return RINGLET_RUN_ERROR;
    case ErrorKind::cancelled: return RINGLET_CANCELLED;
    case ErrorKind::internal: break;
  }
  return RINGLET_INTERNAL;
}

}  // namespace

RingletStatus status_of_current_exception() noexcept {
  last_failure.exception = std::current_exception();
  try {
    throw;
  } catch (const Error& error) {
    last_failure.message = error.what();
    return status_of(error.kind());
  } catch (const std::bad_alloc&) {
    last_failure.message = "out of memory";
    return RINGLET_RUN_ERROR;
  } catch (const std::exception& error) {
    last_failure.message = error.what();
    return RINGLET_INTERNAL;
  }
}

void refuse_null(std::string_view argument) {
  fail(ErrorKind::invalid_input, "{} must not be null", argument);
}

}  // namespace ringlet::c

const char* ringlet_last_error() { return ringlet::c::last_failure.message; }
