#include "onnx/proto/bits.hpp"

namespace ringlet::onnx {
namespace {

// Unpacks whole chunks of bytes, and gives the number of bytes that they took.
template <int Bits>
int64_t unpack_chunks(const char* __restrict stream, int64_t count, uint8_t* __restrict elements) {
  constexpr int64_t chunk = 64;  // A fixed count lets the compiler vectorise.
  constexpr int per_byte = 8 / Bits;
  const int64_t bytes = count / per_byte / chunk * chunk;
  for (int64_t done = 0; done < bytes; done += chunk, elements += chunk * per_byte) {
    for (int64_t i = 0; i < chunk; ++i) {
      const auto byte = static_cast<uint8_t>(stream[done + i]);
#pragma GCC unroll 4
      for (int part = 0; part < per_byte; ++part) {
        elements[i * per_byte + part] = byte >> (part * Bits) & ((1 << Bits) - 1);
      }
    }
  }
  return bytes;
}

}  // namespace

uint64_t stored_size(DType dtype, DimsView shape, int bits) {
  const int64_t bytes = byte_count(dtype, shape);
  return bits >= 8 ? bytes : bytes / 8 * bits + (bytes % 8 * bits + 7) / 8;
}

Tensor unpack_bits(DType dtype, const Dims& shape, const char* stream, int pitch) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const std::span elements(tensor.as<uint8_t>(), tensor.size());
  const char* next = stream;
  if (pitch == 4) next += unpack_chunks<4>(next, tensor.size(), elements.data());
  if (pitch == 2) next += unpack_chunks<2>(next, tensor.size(), elements.data());

  const unsigned mask = (1U << bit_width(dtype)) - 1;
  unsigned window = 0;
  int held = 0;
  for (uint8_t& element : elements.subspan((next - stream) * 8 / pitch)) {
    if (held < pitch) {
      window |= static_cast<uint8_t>(*next++) << held;
      held += 8;
    }
    element = window & mask;
    window >>= pitch;
    held -= pitch;
  }
  return tensor;
}

std::string pack_bits(std::string_view elements, int bits) {
  std::string stream;
  unsigned window = 0;
  int held = 0;
  for (const char element : elements) {
    window |= (static_cast<uint8_t>(element) & ((1U << bits) - 1)) << held;
    held += bits;
    if (held >= 8) {
      stream += static_cast<char>(window);
      window >>= 8;
      held -= 8;
    }
  }
  if (held > 0) stream += static_cast<char>(window);
  return stream;
}

}  // namespace ringlet::onnx
