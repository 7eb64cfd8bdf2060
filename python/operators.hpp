// Registers custom operators, and calls those that are written in Python.
#pragma once

#include "arrays.hpp"
#include "gil.hpp"

namespace ringlet::python {

// The callback may keep or change the array, so it is a copy. A tensor that is left out is None.
inline nb::object copy_of(const DLTensor& tensor) {
  if (tensor.dtype.bits == 0) return nb::none();
  if (is_string(tensor.dtype)) return copy_strings(tensor);
  const nb::object view = new_array(tensor, tensor.data);
  // NumPy lets go of the GIL for a large copy.
  return take(parking_at_exit(
      [&] { return PyArray_NewCopy(reinterpret_cast<PyArrayObject*>(view.ptr()), NPY_CORDER); }));
}

// `function` is what _operators.py registers.
inline RingletStatus compute_with(nb::handle function, RingletInvocation* invocation) {
  nb::list inputs;
  for (const DLTensor& input : std::span(invocation->inputs, invocation->input_count)) {
    inputs.append(copy_of(input));
  }
  nb::dict attributes;
  for (const auto& each : std::span(invocation->attributes, invocation->attribute_count)) {
    const nb::object value = copy_of(each.value);
    attributes[to_str(each.name)] = each.is_tensor ? value : value.attr("tolist")();
  }
  nb::list dtypes;
  for (const DLTensor& output : std::span(invocation->outputs, invocation->output_count)) {
    dtypes.append(nb::handle(reinterpret_cast<PyObject*>(numpy_dtype(output.dtype))));
  }
  const nb::object results = call(function, inputs, attributes, dtypes);
  Loans loans;
  for (size_t i = 0; i < invocation->output_count; ++i) {
    const RingletValue result = loans.lend_prepared(results[i]);
    if (const RingletStatus status = ringlet_invocation_set_output(invocation, i, result)) {
      return status;
    }
  }
  return RINGLET_OK;
}

// An Exception becomes the run's error. Anything else, such as KeyboardInterrupt, cancels the run.
inline RingletStatus fail_with(nb::handle exception, RingletInvocation* invocation) {
  Py_XDECREF(std::exchange(raised_by_callback, exception.inc_ref().ptr()));
  if (PyErr_GivenExceptionMatches(exception.ptr(), PyExc_Exception) == 0) return RINGLET_CANCELLED;
  try {
    const nb::object describe = nb::module_::import_("ringlet._operators").attr("describe");
    const nb::object message = call(describe, exception);
    return ringlet_invocation_fail(invocation, nb::cast<nb::bytes>(message).c_str());
  } catch (const std::exception&) {
    return ringlet_invocation_fail(invocation, "it raised an exception");
  }
}

inline RingletStatus compute_in_python(void* function, RingletInvocation* invocation) {
  RingletStatus status = RINGLET_OK;
  with_gil([&] {
    try {
      status = compute_with(static_cast<PyObject*>(function), invocation);
    } catch (const nb::python_error& error) {
      status = fail_with(error.value(), invocation);
    } catch (const std::exception& error) {
      status = ringlet_invocation_fail(invocation, error.what());
    }
    return true;
  });
  return status;
}

// Each is a FunctionProto as bytes, or a callback's domain, name and shape rule, and a function.
inline void add_operators(RingletOptions* options, const nb::list& operators) {
  const auto release = [](void* function) {
    const nb::gil_scoped_acquire gil;
    Py_DECREF(static_cast<PyObject*>(function));
  };
  for (const nb::handle each : operators) {
    if (nb::isinstance<nb::bytes>(each)) {
      const RingletText proto = to_text(nb::borrow<nb::bytes>(each));
      check(ringlet_options_add_function(options, proto.data, proto.size));
      continue;
    }
    const auto text = [&](size_t index) { return nb::cast<nb::bytes>(each[index]).c_str(); };
    check(ringlet_options_add_callback(options, text(0), text(1), text(2), compute_in_python,
                                       nb::object(each[3]).release().ptr(), release));
  }
}

}  // namespace ringlet::python
