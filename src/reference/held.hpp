// A value during a run: like a Datum, but copied and appended to in constant time.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "support/tensor.hpp"

namespace ringlet::reference {

class Held {
 public:
  Held() = default;  // An absent optional.
  explicit Held(Datum datum)
      : kind_(datum.kind),
        length_(datum.tensors.size()),
        store_(std::make_shared<std::vector<Tensor>>(std::move(datum.tensors))) {}
  explicit Held(Tensor tensor) : Held(Datum::of(std::move(tensor))) {}

  Datum::Kind kind() const { return kind_; }
  std::span<const Tensor> tensors() const {
    return store_ ? std::span(*store_).first(length_) : std::span<Tensor>();
  }
  const Tensor& tensor() const { return store_->front(); }
  Datum datum() const { return {kind_, {tensors().begin(), tensors().end()}}; }

  Held inserted(int64_t position, const Tensor& item) const {
    const bool appends = position == length_ && length_ == store_->size();
    Held result = appends ? *this : Held(datum());
    result.store_->insert(result.store_->begin() + position, item);
    ++result.length_;
    return result;
  }

  Held erased(int64_t position) const {
    Datum rest = datum();
    rest.tensors.erase(rest.tensors.begin() + position);
    return Held(std::move(rest));
  }

 private:
  Datum::Kind kind_ = Datum::Kind::absent;
  // A sequence is a prefix of a shared store, so that growing the store changes no other sequence.
  size_t length_ = 0;
  std::shared_ptr<std::vector<Tensor>> store_;
};

}  // namespace ringlet::reference
