// Converts between DLPack's tensors and ours.
#pragma once

#include <ringlet/ringlet.h>

#include "support/error.hpp"
#include "support/tensor.hpp"

namespace ringlet::gpu {
class Device;
}

namespace ringlet::c {

inline RingletText text_of(std::string_view text) { return {text.data(), text.size()}; }

DLDataType to_dlpack(DType dtype);

// Whose value is being checked, for messages.
struct Subject {
  std::string_view role;  // "input" or "output"
  std::string_view name;
  gpu::Device* device = nullptr;  // Where it may be, besides the host.

  [[noreturn]] void refuse(std::string_view reason,
                           ErrorKind kind = ErrorKind::invalid_input) const;
};

// Checks a caller's value and points `datum` at its elements, reusing the datum's vectors.
// Strings are still RingletTexts afterwards.
void borrow(const RingletValue& value, const Subject& subject, Datum& datum);

bool has_strings(const Datum& datum);
// These replace the RingletTexts of a borrowed value: with views of their characters, or copies.
void view_strings(Datum& datum, const Subject& subject);
void copy_strings(Datum& datum, const Subject& subject);

// The addresses between which a borrowed tensor's elements lie.
struct Reach {
  uintptr_t begin = 0, end = 0;

  explicit Reach(const Tensor& tensor);
  bool overlaps(const Reach& other) const { return begin < other.end && other.begin < end; }
};

}  // namespace ringlet::c

struct RingletResult {
  void assign(ringlet::Datum value, ringlet::gpu::Device* its_device = nullptr);

  ringlet::gpu::Device* device = nullptr;
  ringlet::Datum datum;  // Its strings are RingletTexts.
  std::vector<DLTensor> views;
  uint64_t flags = 0;
};
