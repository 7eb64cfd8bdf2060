// The errors, tensors and values of ringlet.hpp. Include that instead.
#pragma once

#include <complex>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ringlet/ringlet.h"

namespace ringlet {
// Lets code that was compiled against different releases be linked together.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(RingletStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  RingletStatus status() const { return status_; }

 private:
  RingletStatus status_;
};

inline void check(RingletStatus status) {
  if (status != RINGLET_OK) throw Error(status, ringlet_last_error());
}

inline std::string_view view(RingletText text) { return {text.data, text.size}; }

// For the types that C++ lacks, use ringlet_dtype().
template <class T>
constexpr DLDataType dtype_of() {
  constexpr auto bits = static_cast<uint8_t>(8 * sizeof(T));
  if constexpr (std::is_same_v<T, bool>) {
    return {kDLBool, bits, 1};
  } else if constexpr (std::is_integral_v<T>) {
    return {std::is_signed_v<T> ? kDLInt : kDLUInt, bits, 1};
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return {kDLFloat, bits, 1};
  } else if constexpr (std::is_same_v<T, RingletText>) {
    return {kDLOpaqueHandle, bits, 1};
  } else {
    static_assert(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>,
                  "this is not an element type");
    return {kDLComplex, bits, 1};
  }
}

// A view of the caller's memory, or a share in a result's. Copying one copies no elements.
class Tensor {
 public:
  // Row-major. The elements must outlive the runs that use them.
  template <class T>
  Tensor(T* data, std::vector<int64_t> shape)
      : data_(const_cast<std::remove_const_t<T>*>(data)),
        dtype_(dtype_of<std::remove_const_t<T>>()),
        shape_(std::move(shape)),
        flags_(std::is_const_v<T> ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) {}

  explicit Tensor(const DLTensor& tensor, uint64_t flags = 0)
      : data_(tensor.data),
        byte_offset_(tensor.byte_offset),
        device_(tensor.device),
        dtype_(tensor.dtype),
        shape_(tensor.shape, tensor.shape + tensor.ndim),
        flags_(flags) {
    if (tensor.strides != nullptr) strides_.assign(tensor.strides, tensor.strides + tensor.ndim);
  }

  // Calls the deleter once the last copy is gone.
  static Tensor adopt(DLManagedTensorVersioned* managed) {
    std::shared_ptr<void> owner(managed, [](DLManagedTensorVersioned* self) {
      if (self->deleter != nullptr) self->deleter(self);
    });
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      throw Error(RINGLET_UNSUPPORTED, "the tensor is of another major version of DLPack");
    }
    Tensor tensor(managed->dl_tensor, managed->flags);
    tensor.owner_ = std::move(owner);
    return tensor;
  }

  DLDataType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  uint64_t flags() const { return flags_; }

  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape_) count *= static_cast<size_t>(extent);
    return count;
  }

  // Throws unless T is the element type.
  template <class T>
  T* data() const {
    constexpr DLDataType wanted = dtype_of<std::remove_const_t<T>>();
    if (dtype_.code != wanted.code || dtype_.bits != wanted.bits || dtype_.lanes != 1) {
      const char* name = ringlet_dtype_name(dtype_);
      throw Error(RINGLET_INVALID_INPUT, std::string("the tensor holds ") +
                                             (name != nullptr ? name : "an unknown type") +
                                             ", not " + ringlet_dtype_name(wanted));
    }
    return reinterpret_cast<T*>(static_cast<char*>(data_) + byte_offset_);
  }

  // It lasts as long as this object.
  DLTensor dlpack() const {
    return {data_,
            device_,
            static_cast<int32_t>(shape_.size()),
            dtype_,
            const_cast<int64_t*>(shape_.data()),
            strides_.empty() ? nullptr : const_cast<int64_t*>(strides_.data()),
            byte_offset_};
  }

 private:
  void* data_;
  uint64_t byte_offset_ = 0;
  DLDevice device_{kDLCPU, 0};
  DLDataType dtype_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  uint64_t flags_;
  std::shared_ptr<void> owner_;
};

// A tensor, a sequence of tensors, or by default an optional that is absent.
class Value {
 public:
  Value() = default;
  Value(Tensor tensor) : kind_(RINGLET_TENSOR) { items_.push_back(std::move(tensor)); }

  static Value sequence(std::vector<Tensor> items) {
    Value value;
    value.kind_ = RINGLET_SEQUENCE;
    value.items_ = std::move(items);
    return value;
  }

  // Shares a result's memory.
  static Value of(const RingletResult* result) {
    const RingletValue given = ringlet_result_value(result);
    Value value;
    value.kind_ = given.kind;
    for (size_t i = 0; i < given.count; ++i) {
      DLManagedTensorVersioned* managed = nullptr;
      check(ringlet_result_export(result, i, &managed));
      value.items_.push_back(Tensor::adopt(managed));
    }
    return value;
  }

  RingletKind kind() const { return kind_; }
  bool is_absent() const { return kind_ == RINGLET_ABSENT; }
  const std::vector<Tensor>& items() const { return items_; }

  const Tensor& tensor() const& {
    if (kind_ != RINGLET_TENSOR) {
      throw Error(RINGLET_INVALID_INPUT,
                  is_absent() ? "the value is absent" : "the value is a sequence, not a tensor");
    }
    return items_.front();
  }
  Tensor tensor() const&& { return tensor(); }  // So that a reference to it does not dangle.

 private:
  RingletKind kind_ = RINGLET_ABSENT;
  std::vector<Tensor> items_;
};

using Values = std::map<std::string, Value>;

namespace detail {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

// Calls a function whose last argument receives a new handle.
template <class Handle, class Create, class... Arguments>
Owned<Handle> make(void (*free)(Handle*), Create create, Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, free};
}

// A value as the C interface takes it.
class Lent {
 public:
  explicit Lent(const Value& value) : kind_(value.kind()) {
    for (const Tensor& tensor : value.items()) {
      flags_ = tensors_.empty() ? tensor.flags() : flags_ & tensor.flags();
      tensors_.push_back(tensor.dlpack());
    }
  }

  RingletValue get() const { return {kind_, tensors_.size(), tensors_.data(), flags_}; }

 private:
  RingletKind kind_;
  uint64_t flags_ = 0;
  std::vector<DLTensor> tensors_;
};

}  // namespace detail
}  // namespace v1
}  // namespace ringlet
