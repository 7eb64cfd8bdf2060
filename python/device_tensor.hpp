// An output that stays on the GPU. ringlet/_device.py gives it its public face.
#pragma once

#include <span>
#include <tuple>
#include <type_traits>

#include "texts.hpp"

namespace ringlet::python {

class DeviceTensor {
 public:
  DeviceTensor(const RingletResult* result, size_t item) {
    DLManagedTensorVersioned* exported = nullptr;
    check(ringlet_result_export(result, item, &exported));
    managed_.reset(exported, exported->deleter);
  }

  const DLTensor& view() const { return managed_->dl_tensor; }

  nb::tuple shape() const {
    nb::list extents;
    for (const int64_t extent : std::span(view().shape, view().ndim)) extents.append(extent);
    return nb::tuple(extents);
  }

  nb::tuple device() const {
    return nb::make_tuple(static_cast<int>(view().device.device_type), view().device.device_id);
  }

  // Each capsule shares the memory.
  nb::object capsule(bool is_versioned) const {
    if (is_versioned) return share(*managed_);
    if (view().dtype.bits < 8) throw nb::buffer_error("only DLPack 1 describes this element type");
    return share(DLManagedTensor{.dl_tensor = view()});
  }

 private:
  template <class Managed>
  nb::object share(Managed description) const {
    static constexpr const char* name =
        std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
    struct Share {
      Managed managed;
      std::shared_ptr<const void> owner;
    };
    auto shared = std::make_unique<Share>(Share{description, managed_});
    shared->managed.manager_ctx = shared.get();
    shared->managed.deleter = [](Managed* self) { delete static_cast<Share*>(self->manager_ctx); };
    nb::object made = take(PyCapsule_New(&shared->managed, name, [](PyObject* self) {
      // A consumer renames the capsule, and calls the deleter itself.
      if (PyCapsule_IsValid(self, name) == 0) return;
      auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, name));
      unused->deleter(unused);
    }));
    std::ignore = shared.release();
    return made;
  }

  std::shared_ptr<DLManagedTensorVersioned> managed_;
};

}  // namespace ringlet::python
