// Tensors in host memory: constants, and the values that go into and come out of a model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.hpp"

namespace ringlet {

using Dims = std::vector<int64_t>;
using DimsView = std::span<const int64_t>;

// Both throw if an extent is negative or the product overflows.
int64_t element_count(DimsView shape);
int64_t byte_count(DType dtype, DimsView shape);

Dims dense_strides(DimsView shape);               // Row-major, in elements.
bool is_dense(DimsView shape, DimsView strides);  // Axes of extent 1 may have any stride.
std::string to_string(DimsView shape);            // "[1, 3, 224]"

// Memory that is aligned to a cache line and not initialised. Throws if there is none to be had.
std::shared_ptr<std::byte> allocate_bytes(int64_t bytes);

// A strided window on shared memory. Copying a Tensor copies no elements.
struct Tensor {
  DType dtype = DType::undefined;
  Dims shape;
  Dims strides;  // In elements; may be zero or negative.
  // A weight that is mapped from a file is read-only and may lie at any address: read it with
  // memcpy or unaligned loads, or through dense().
  std::byte* data = nullptr;
  std::shared_ptr<const void> owner;  // Null if the caller keeps the memory alive.
  // `data` means something only to the model's device. Only a run's inputs and outputs may be so.
  bool on_device = false;

  static Tensor empty(DType dtype, Dims shape);
  static Tensor zeros(DType dtype, Dims shape);
  static Tensor of_integers(DType dtype, Dims shape, std::span<const int64_t> values);
  static Tensor of_reals(DType dtype, Dims shape, std::span<const double> values);
  static Tensor of_strings(Dims shape, std::vector<std::string> values);
  template <class T>
  static Tensor of(Dims shape, const std::vector<T>& values) {
    Tensor tensor = empty(dtype_of<T>(), std::move(shape));
    std::copy(values.begin(), values.end(), tensor.as<T>());
    return tensor;
  }

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return byte_count(dtype, shape); }
  bool is_dense() const { return ringlet::is_dense(shape, strides); }
  bool is_aligned() const;  // To the size of an element.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  Tensor dense() const;  // Itself if it is dense and aligned, and otherwise clone().
  Tensor clone() const;  // A dense copy that owns its memory, the characters of strings included.

  // Views. `reshaped` copies first if the tensor is not dense.
  Tensor reshaped(Dims new_shape) const;
  Tensor transposed(DimsView permutation) const;
  Tensor broadcast_to(Dims new_shape) const;
  Tensor sliced(DimsView starts, DimsView steps, Dims new_shape) const;

  // The elements in row-major order, converted.
  std::vector<int64_t> integers() const;
  std::vector<double> reals() const;
};

// Copies elements between two strided layouts of one shape, at any alignment.
void copy_elements(int64_t element_size, DimsView shape, const std::byte* from,
                   DimsView from_strides, std::byte* to, DimsView to_strides);

// What a model takes or gives: a tensor, a sequence of tensors, or an optional that is absent.
struct Datum {
  enum class Kind : uint8_t { absent, tensor, sequence };

  Kind kind = Kind::absent;
  std::vector<Tensor> tensors;

  static Datum of(Tensor tensor) { return {Kind::tensor, {std::move(tensor)}}; }
  static Datum sequence(std::vector<Tensor> items) { return {Kind::sequence, std::move(items)}; }
  const Tensor& tensor() const { return tensors.front(); }
};

}  // namespace ringlet
