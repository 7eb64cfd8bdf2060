// A model's inputs or its outputs, as Python names them and gives values for them.
#pragma once

#include "maps.hpp"

namespace ringlet::python {

class Ports {
 public:
  // The functions that differ between inputs and outputs.
  struct Side {
    const RingletPort* (*port)(const RingletModel*, size_t);
    RingletStatus (*find)(const RingletModel*, const char*, size_t*);
    const char* prepare;  // In _values.py.
    bool takes_scalars;
  };
  static constexpr Side inputs{ringlet_model_input, ringlet_model_find_input, "prepare_input",
                               true};
  static constexpr Side outputs{ringlet_model_output, ringlet_model_find_output, "prepare_output",
                                false};

  Ports(const RingletModel* model, const Side& side)
      : model_(model), side_(side), prepare_(from_values(side.prepare)) {
    const nb::object port_class = from_values("Port");
    while (const RingletPort* port = side.port(model, ports_.size())) {
      const nb::str name = to_str(port->name);
      const bool is_sequence = is_map(*port) ? port->rank == 2 : port->kind == RINGLET_SEQUENCE;
      described_.append(call(port_class, name, describe_dtype(port->dtype),
                             is_map(*port) ? nb::none() : describe_shape(*port), is_sequence,
                             port->is_optional, port->has_default,
                             describe_dtype(port->key_dtype)));
      indices_[name] = ports_.size();
      names_.push_back(name);
      ports_.push_back(port);
    }
  }

  size_t size() const { return ports_.size(); }
  const nb::str& name(size_t index) const { return names_[index]; }
  nb::tuple describe() const { return nb::tuple(described_); }

  size_t index_of(nb::handle name) const {
    if (PyObject* index = PyDict_GetItem(indices_.ptr(), name.ptr())) {
      return PyLong_AsSize_t(index);
    }
    // The library words the error. A zero would cut the name short, perhaps to one that exists.
    const nb::object text = nb::str(name).attr("replace")(nb::str("\0", 1), "\\0");
    size_t index = 0;
    check(side_.find(model_, nb::cast<nb::bytes>(text.attr("encode")("utf-8", "replace")).c_str(),
                     &index));
    return index;
  }

  RingletValue lend(size_t index, nb::handle value, Loans& loans) const {
    RingletValue lent{};
    if (loans.try_array(*ports_[index], value, lent)) return lent;
    if (side_.takes_scalars && loans.try_scalar(*ports_[index], value, lent)) return lent;
    return loans.lend_prepared(call(prepare_, described_[index], value));
  }

  nb::object convert(size_t index, const RingletResult* result) const {
    return is_map(*ports_[index]) ? to_dicts(result) : to_python(result);
  }

 private:
  static nb::object describe_dtype(DLDataType dtype) {
    auto* described = reinterpret_cast<PyObject*>(numpy_dtype(dtype));
    return described != nullptr ? nb::borrow(described) : nb::none();
  }

  static nb::object describe_shape(const RingletPort& port) {
    if (port.rank < 0) return nb::none();
    nb::list shape;
    for (const auto& [extent, name] : std::span(port.shape, port.rank)) {
      if (extent >= 0) {
        shape.append(extent);
      } else if (name.size > 0) {
        shape.append(to_str(name));
      } else {
        shape.append(nb::none());
      }
    }
    return nb::tuple(shape);
  }

  const RingletModel* model_;
  Side side_;
  nb::object prepare_;
  std::vector<const RingletPort*> ports_;
  std::vector<nb::str> names_;
  nb::list described_;
  nb::dict indices_;
};

}  // namespace ringlet::python
