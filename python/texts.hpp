// Turns the library's texts into Python strings, and its failures into Python exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include "api/c_api.h"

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
  // A run is cancelled only by a signal handler, whose exception is already set.
  if (status != RINGLET_CANCELLED) {
    const nb::str message = to_str(ringlet_last_error(), "backslashreplace");
    const nb::object type = nb::module_::import_("ringlet._errors").attr(error_class(status));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
  throw nb::python_error();
}

}  // namespace ringlet::python
