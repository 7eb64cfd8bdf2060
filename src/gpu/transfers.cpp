#include "gpu/transfers.hpp"

namespace ringlet::gpu {
namespace {

constexpr std::string_view opencl_spelling = R"(
typedef long Word;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define POINTER(name) __global char* name##_base, Word name##_offset
#define ADDRESS(name) (name##_base + name##_offset)
#define THREAD ((Word)get_global_id(0))
#define ALL_THREADS ((Word)get_global_size(0))
)";

constexpr std::string_view cuda_spelling = R"(
typedef long long Word;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define GLOBAL
#define POINTER(name) char* name
#define ADDRESS(name) name
#define THREAD ((Word)blockIdx.x * blockDim.x + threadIdx.x)
#define ALL_THREADS ((Word)gridDim.x * blockDim.x)
)";

constexpr std::string_view strided_copy_text = R"(
typedef struct __attribute__((aligned(16))) { Word low, high; } Pair;
#define COPY(Unit) *(GLOBAL Unit*)target = *(GLOBAL Unit*)source

KERNEL(256) ringlet_strided_copy(POINTER(to), POINTER(from), Word unit, Word count,
                                 Word n0, Word n1, Word n2, Word t0, Word t1, Word t2, Word t3,
                                 Word f0, Word f1, Word f2, Word f3) {
  for (Word i = THREAD; i < count; i += ALL_THREADS) {
    Word i0 = i, i1 = 0, i2 = 0, i3 = 0;
    if (i0 >= n0) i1 = i0 / n0, i0 -= i1 * n0;
    if (i1 >= n1) i2 = i1 / n1, i1 -= i2 * n1;
    if (i2 >= n2) i3 = i2 / n2, i2 -= i3 * n2;
    GLOBAL char* target = ADDRESS(to) + (i0 * t0 + i1 * t1 + i2 * t2 + i3 * t3);
    GLOBAL char* source = ADDRESS(from) + (i0 * f0 + i1 * f1 + i2 * f2 + i3 * f3);
    if (unit == 16) COPY(Pair);
    else if (unit == 8) COPY(Word);
    else if (unit == 4) COPY(int);
    else if (unit == 2) COPY(short);
    else COPY(char);
  }
}
)";

constexpr std::string_view store_text = R"(
KERNEL(64) ringlet_store_bytes(POINTER(to), Word bytes, Word w0, Word w1, Word w2, Word w3,
                               Word w4, Word w5, Word w6, Word w7) {
  const Word i = THREAD;
  const Word low = i < 8 ? w0 : i < 16 ? w1 : i < 24 ? w2 : w3;
  const Word high = i < 40 ? w4 : i < 48 ? w5 : i < 56 ? w6 : w7;
  if (i < bytes) ADDRESS(to)[i] = (char)((i < 32 ? low : high) >> (i % 8 * 8));
}
)";

std::string spelt_for(Dialect dialect, std::string_view text) {
  return std::string(dialect == Dialect::opencl ? opencl_spelling : cuda_spelling).append(text);
}

}  // namespace

Source strided_copy_source(Dialect dialect) {
  return {"ringlet_strided_copy", spelt_for(dialect, strided_copy_text), 256};
}

Source store_source(Dialect dialect) {
  return {"ringlet_store_bytes", spelt_for(dialect, store_text), 64};
}

}  // namespace ringlet::gpu
