// One value that a stream feeds back, and what the stream knows about it if it is a KV cache.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "runtime/kv_cache.hpp"
#include "support/tensor.hpp"

namespace ringlet {

namespace gpu {
class Device;
}

class FedState {
 public:
  FedState() = default;
  explicit FedState(Datum value) : value_(std::move(value)) {}

  const Datum& value() const { return value_; }
  FedState fork() const;  // Only the original may append in place.

  // What to tell a run. Call it before copying value(). The right to append is given up for good,
  // since even a run that fails may have used it.
  runtime::CacheState lend(bool may_donate);
  // Takes a run's output. False if that is neither this input, unchanged, nor written into it.
  bool advance(size_t input, Datum next, const runtime::CacheState& report);

  // How many positions can be rewound.
  int64_t written() const { return written_; }
  void forget_writes() { written_ = 0; }
  void rewind(int64_t count);

  bool grows_on_first_axis() const { return axis_ == 0; }
  using Copies = std::vector<std::pair<Tensor, Tensor>>;  // From and to, in order.
  // The state whose sequences are these of its own and then of `others`, once the caller has made
  // the copies that this appends. They may overwrite this state.
  FedState select(DimsView rows, const std::optional<Tensor>& others, gpu::Device* device,
                  Copies& copies) const;

 private:
  struct Positions {
    int64_t begin = 0, end = 0;

    Positions with(const Positions& other) const;
  };

  bool is_sole_owner() const { return value_.tensor().owner.use_count() == 1; }
  Positions difference(int64_t a, int64_t b) const;  // Where two sequences may differ.
  Tensor part_of(const Tensor& tensor, int64_t row, Positions positions) const;

  Datum value_;
  runtime::SpareCapacity spare_;
  int32_t axis_ = -1;  // The one that runs write along.
  int64_t written_ = 0;
  int64_t length_before_writes_ = 0;

  // For each pair of sequences, as of the last select(). Empty if they may differ anywhere.
  std::vector<Positions> differences_;
  Positions written_since_select_;
};

}  // namespace ringlet
