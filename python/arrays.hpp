// Lends Python's arrays to the library, and hands the library's results to NumPy, with no copies.
// Whatever is not already a NumPy array of the right type goes through ringlet/_values.py.
#pragma once

#include <bit>
#include <deque>
#include <span>
#include <vector>

#include "device_tensor.hpp"
#include "texts.hpp"

// NumPy's header must follow Python's.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace ringlet::python {

inline nb::object from_values(const char* name) {
  return nb::module_::import_("ringlet._values").attr(name);
}

inline bool is_string(DLDataType dtype) { return dtype.code == kDLOpaqueHandle; }

// A borrowed reference that lasts for ever, or null if the type is undeclared.
inline PyArray_Descr* numpy_dtype(DLDataType dtype) {
  static std::vector<std::pair<uint32_t, PyObject*>> known;  // The GIL guards it.
  const auto key = std::bit_cast<uint32_t>(dtype);
  for (const auto& [other, object] : known) {
    if (other == key) return reinterpret_cast<PyArray_Descr*>(object);
  }
  const char* name = ringlet_dtype_name(dtype);
  if (name == nullptr) return nullptr;
  PyObject* object = call(from_values("numpy_dtype"), name).release().ptr();
  known.emplace_back(key, object);
  return reinterpret_cast<PyArray_Descr*>(object);
}

// Describes Python's values to the library, and keeps them alive while the GIL is released.
// What it returns lasts until clear().
class Loans {
 public:
  // Declines unless `value` is an array that can be lent as it is.
  bool try_array(const RingletPort& port, nb::handle value, RingletValue& lent) {
    if (port.kind != RINGLET_TENSOR || !PyArray_Check(value.ptr())) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
    PyArray_Descr* const wanted = numpy_dtype(port.dtype);
    PyArray_Descr* const given = PyArray_DESCR(array);
    if (wanted == nullptr || !has_whole_strides(array) ||
        (given != wanted &&
         (given->type_num != wanted->type_num || !PyArray_ISNOTSWAPPED(array)))) {
      return false;
    }
    lent = {RINGLET_TENSOR, 1};
    DLTensor& view = tensors_.emplace_back(view_array(port.dtype, value, lent.flags));
    lent.tensors = &view;
    return !is_string(port.dtype) || (PyArray_ISCARRAY_RO(array) && try_texts(array, view));
  }

  // Spares the commonest scalars, such as a sample rate or a flag, the way through Python.
  bool try_scalar(const RingletPort& port, nb::handle value, RingletValue& lent) {
    const bool is_exact = (PyBool_Check(value.ptr()) && port.dtype.code == kDLBool) ||
                          (PyLong_CheckExact(value.ptr()) && port.dtype.code == kDLInt) ||
                          PyArray_IsScalar(value.ptr(), Generic);
    // NumPy chooses the element type, so nothing is cast.
    return is_exact && try_array(port, take(PyArray_FROM_O(value.ptr())), lent);
  }

  // Takes what _values.prepare_input() or _values.prepare_output() gives.
  RingletValue lend_prepared(nb::handle prepared) {
    if (prepared.is_none()) return {};
    if (!nb::isinstance<nb::list>(prepared)) {
      RingletValue lent{RINGLET_TENSOR, 1};
      lent.tensors = &tensors_.emplace_back(view_prepared(prepared, lent.flags));
      return lent;
    }
    std::vector<DLTensor>& items = sequences_.emplace_back();
    uint64_t common_flags = ~uint64_t{0};
    for (const nb::handle item : prepared) {
      uint64_t flags = 0;
      items.push_back(view_prepared(item, flags));
      common_flags &= flags;
    }
    return {RINGLET_SEQUENCE, items.size(), items.data(), items.empty() ? 0 : common_flags};
  }

  void clear() {
    tensors_.clear();
    sequences_.clear();
    strides_.clear();
    texts_.clear();
    objects_.clear();
  }

 private:
  static bool has_whole_strides(PyArrayObject* array) {
    if (PyArray_IS_C_CONTIGUOUS(array)) return true;
    for (const npy_intp stride : std::span(PyArray_STRIDES(array), PyArray_NDIM(array))) {
      if (stride % PyArray_ITEMSIZE(array) != 0) return false;
    }
    return true;
  }

  DLTensor view_array(DLDataType dtype, nb::handle value, uint64_t& flags) {
    objects_.push_back(nb::borrow(value));
    auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
    flags = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED |
            (PyArray_ISWRITEABLE(array) ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY);
    DLTensor view{
        PyArray_DATA(array), {kDLCPU, 0}, PyArray_NDIM(array), dtype, PyArray_DIMS(array)};
    if (!PyArray_IS_C_CONTIGUOUS(array)) {
      std::vector<int64_t>& strides = strides_.emplace_back();
      for (const npy_intp stride : std::span(PyArray_STRIDES(array), view.ndim)) {
        strides.push_back(stride / PyArray_ITEMSIZE(array));
      }
      view.strides = strides.data();
    }
    return view;
  }

  // The capsule is not consumed, so its own destructor calls the deleter.
  DLTensor view_capsule(nb::handle capsule, uint64_t& flags) {
    objects_.push_back(nb::borrow(capsule));
    if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
      return static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))
          ->dl_tensor;
    }
    const auto* managed = static_cast<DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (managed == nullptr) throw nb::python_error();
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      throw nb::buffer_error("__dlpack__ gave a later major version than was asked for");
    }
    flags = managed->flags;
    return managed->dl_tensor;
  }

  DLTensor view_prepared(nb::handle tensor, uint64_t& flags) {
    if (!nb::isinstance<nb::tuple>(tensor)) return view_capsule(tensor, flags);
    const DLDataType dtype = ringlet_dtype(nb::cast<const char*>(tensor[0]));
    const nb::object array = tensor[1];
    DLTensor view = view_array(dtype, array, flags);
    if (is_string(dtype) && !try_texts(reinterpret_cast<PyArrayObject*>(array.ptr()), view)) {
      throw nb::type_error("an array of strings changed while it was read");
    }
    return view;
  }

  // Points the view of a row-major array at its strings' own UTF-8, unless it holds anything else.
  bool try_texts(PyArrayObject* array, DLTensor& view) {
    const std::span items(static_cast<PyObject**>(view.data), PyArray_SIZE(array));
    std::vector<RingletText>& texts = texts_.emplace_back();
    texts.reserve(items.size());
    for (PyObject* item : items) {
      if (item == nullptr) return false;
      objects_.push_back(nb::borrow(item));  // Another thread may replace it in the array.
      if (Py_IS_TYPE(item, &PyUnicode_Type) || PyUnicode_Check(item)) {
        Py_ssize_t size = 0;
        if (const char* data = PyUnicode_AsUTF8AndSize(item, &size)) {
          texts.push_back({data, static_cast<size_t>(size)});
          continue;
        }
        PyErr_Clear();
        objects_.back() = nb::steal(PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape"));
        PyErr_Clear();
      }
      if (!objects_.back().is_valid() || !PyBytes_Check(objects_.back().ptr())) return false;
      texts.push_back(to_text(nb::borrow<nb::bytes>(objects_.back())));
    }
    view.data = texts.data();
    return true;
  }

  std::deque<DLTensor> tensors_;
  std::deque<std::vector<DLTensor>> sequences_;
  std::deque<std::vector<int64_t>> strides_;
  std::deque<std::vector<RingletText>> texts_;
  std::vector<nb::object> objects_;
};

// With null `data`, the array has memory of its own.
inline nb::object new_array(const DLTensor& tensor, void* data) {
  PyArray_Descr* dtype = numpy_dtype(tensor.dtype);
  Py_INCREF(reinterpret_cast<PyObject*>(dtype));
  return take(PyArray_NewFromDescr(&PyArray_Type, dtype, tensor.ndim, tensor.shape, nullptr, data,
                                   data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

inline nb::object copy_strings(const DLTensor& tensor) {
  nb::object strings = new_array(tensor, nullptr);
  auto* array = reinterpret_cast<PyArrayObject*>(strings.ptr());
  const auto* text = static_cast<const RingletText*>(tensor.data);
  for (PyObject*& item :
       std::span(static_cast<PyObject**>(PyArray_DATA(array)), PyArray_SIZE(array))) {
    Py_XDECREF(std::exchange(item, to_str(*text++).release().ptr()));
  }
  return strings;
}

inline nb::object to_array(const RingletResult* result, size_t item, const DLTensor& tensor) {
  if (is_string(tensor.dtype)) return copy_strings(tensor);
  if (tensor.device.device_type != kDLCPU) {
    return call(nb::object(nb::module_::import_("ringlet._device").attr("DeviceArray")),
                DeviceTensor(result, item));
  }
  nb::object array = new_array(tensor, tensor.data);
  if (tensor.data == nullptr) return array;
  DLManagedTensorVersioned* managed = nullptr;
  check(ringlet_result_export(result, item, &managed));
  PyObject* owner = PyCapsule_New(managed, nullptr, [](PyObject* capsule) {
    auto* kept = static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, nullptr));
    kept->deleter(kept);
  });
  if (owner == nullptr) managed->deleter(managed);
  if (owner == nullptr ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner) != 0) {
    throw nb::python_error();
  }
  return array;
}

inline nb::object to_python(const RingletResult* result) {
  const RingletValue value = ringlet_result_value(result);
  if (value.kind == RINGLET_ABSENT) return nb::none();
  if (value.kind == RINGLET_TENSOR) return to_array(result, 0, *value.tensors);
  nb::list items;
  for (size_t i = 0; i < value.count; ++i) items.append(to_array(result, i, value.tensors[i]));
  return items;
}

}  // namespace ringlet::python
