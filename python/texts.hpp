// Turns the library's texts into Python strings, its failures into exceptions, and its handles into
// owners.
#pragma once

#include <nanobind/nanobind.h>
#include <ringlet/ringlet.h>
#include <unistd.h>

#include <cstring>
#include <memory>

namespace ringlet::python {

namespace nb = nanobind;

// A model's text need not be UTF-8. By default its stray bytes survive, as they do in file names.
inline nb::str to_str(RingletText text, const char* errors = "surrogateescape") {
  PyObject* object = PyUnicode_DecodeUTF8(text.data, static_cast<Py_ssize_t>(text.size), errors);
  if (object == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(object);
}

// The text lasts as long as the bytes.
inline RingletText to_text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

inline const char* error_class(RingletStatus status) {
  switch (status) {
    case RINGLET_INVALID_MODEL: return "InvalidModel";
    case RINGLET_UNSUPPORTED: return "Unsupported";
    case RINGLET_INVALID_INPUT: return "InvalidInput";
    case RINGLET_RUN_ERROR: return "RunError";
    default: return "Error";
  }
}

inline void check(RingletStatus status) {
  if (status == RINGLET_OK) return;
  // Only our own callbacks cancel, and they have already set an exception.
  if (status != RINGLET_CANCELLED) {
    const char* text = ringlet_last_error();
    const nb::str message = to_str({text, std::strlen(text)}, "backslashreplace");
    const nb::object type = nb::module_::import_("ringlet._errors").attr(error_class(status));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
  throw nb::python_error();
}

// Takes a new reference from a function of Python's that gives null on failure.
inline nb::object take(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

// At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack,
// which would release Python's objects without the GIL. The thread sleeps for good instead, as it
// does from 3.14. `action` calls a C function, and holds no object.
template <class Action>
auto parking_at_exit(const Action& action) {
  try {
    return action();
  } catch (...) {
    while (true) pause();
  }
}

// Any function that is written in Python may let go of the GIL, and so is called through this.
template <class... Arguments>
nb::object call(nb::handle function, Arguments&&... arguments) {
  const nb::tuple packed = nb::make_tuple(std::forward<Arguments>(arguments)...);
  return take(parking_at_exit([&] { return PyObject_CallObject(function.ptr(), packed.ptr()); }));
}

template <class T, void (*Free)(T*)>
struct Freer {
  void operator()(T* handle) const { Free(handle); }
};
template <class T, void (*Free)(T*)>
using Owned = std::unique_ptr<T, Freer<T, Free>>;

}  // namespace ringlet::python
