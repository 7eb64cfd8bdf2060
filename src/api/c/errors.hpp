// Turns exceptions into the statuses of the C interface, and checks its callers' pointers.
#pragma once

#include <ringlet/ringlet.h>

#include <string_view>

#include "support/error.hpp"

namespace ringlet::c {

// Called in a handler. Keeps the message for ringlet_last_error().
RingletStatus status_of_current_exception() noexcept;

template <class Action>
RingletStatus guarded(const Action& action) {
  try {
    action();
    return RINGLET_OK;
  } catch (const std::exception&) {
    return status_of_current_exception();
  }
}

[[noreturn]] void refuse_null(std::string_view argument);

template <class T>
T* required(T* pointer, std::string_view argument) {
  if (pointer == nullptr) refuse_null(argument);
  return pointer;
}

// Hands over what `make` returns, or leaves `*handle` null.
template <class Handle, class Make>
RingletStatus create(Handle** handle, const Make& make) {
  return guarded([&] {
    *required(handle, "the place for the result") = nullptr;
    *handle = make();
  });
}

}  // namespace ringlet::c
