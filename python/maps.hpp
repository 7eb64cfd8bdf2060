// Turns the library's form of a map, its keys and its values, into a dict, or a list of dicts.
#pragma once

#include "arrays.hpp"

namespace ringlet::python {

inline bool is_map(const RingletPort& port) { return port.key_dtype.bits != 0; }

// A model may declare a map and give something else, which is then left as it is.
inline nb::object to_dicts(const RingletResult* result) {
  const RingletValue value = ringlet_result_value(result);
  if (value.kind != RINGLET_SEQUENCE || value.count != 2) return to_python(result);
  const DLTensor &keys = value.tensors[0], &values = value.tensors[1];
  const bool are_scores = keys.ndim == 1 && values.ndim == 2 && values.shape[1] == keys.shape[0] &&
                          values.dtype.code == kDLFloat && values.dtype.bits == 32 &&
                          keys.device.device_type == kDLCPU && values.device.device_type == kDLCPU;
  if (!are_scores) return call(from_values("to_dicts"), to_python(result));

  // Copying a dict that has the keys is quicker than growing each from nothing.
  const nb::object listed = to_array(result, 0, keys).attr("tolist")();
  std::vector<nb::handle> labels;
  nb::dict blank;
  for (const nb::handle label : listed) blank[labels.emplace_back(label)] = nb::none();
  const auto* score = static_cast<const float*>(values.data);
  nb::list maps;
  for (int64_t row = 0; row < values.shape[0]; ++row) {
    const nb::object map = take(PyDict_Copy(blank.ptr()));
    for (const nb::handle label : labels) {
      if (PyDict_SetItem(map.ptr(), label.ptr(), take(PyFloat_FromDouble(*score++)).ptr()) != 0) {
        throw nb::python_error();
      }
    }
    maps.append(map);
  }
  return maps;
}

}  // namespace ringlet::python
