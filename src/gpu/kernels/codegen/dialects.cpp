#include "gpu/kernels/codegen/dialects.hpp"

namespace ringlet::gpu::kernels {
namespace {

// LOAD_BY_HERE() keeps AMD's compiler from moving each load down to its use, and waiting there.
constexpr std::string_view common_prelude = R"(typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#if defined(__AMDGCN__) && defined(__HIP__)
#define LOAD_BY_HERE() __builtin_amdgcn_sched_barrier(0)
#else
#define LOAD_BY_HERE()
#endif
)";

constexpr std::string_view opencl_prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef long i64;
typedef ulong u64;
#define ENTRY __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local __attribute__((aligned(16)))
#define POINTER(name) __global char* name, long name##_offset
#define ADDRESS(name) (name + name##_offset)
#define THREAD ((int)get_local_id(0))
#define GROUP_ID get_group_id(0)
#define UNROLL_SOME
#define sync_shared() barrier(CLK_LOCAL_MEM_FENCE)
#define sync_global() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define compare_and_swap(at, old, value) atomic_cmpxchg(at, old, value)
#define high_product(a, b) mul_hi(a, b)
#define bits_of_f32(x) as_uint(x)
#define bits_of_f64(x) as_ulong(x)
#define f32_of_bits(x) as_float(x)
#define f64_of_bits(x) as_double(x)
#define WIDEN_HALF(value, code) value = vload_half(0, (const half*)&code)
#define NARROW_HALF(code, value) vstore_half_rte(value, 0, (half*)&code)
)";

constexpr std::string_view cuda_and_hip_prelude = R"(typedef double f64;
typedef long long i64;
typedef unsigned long long u64;
#define ENTRY extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS)
#define DEVICE static __device__ inline __attribute__((always_inline))
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __attribute__((aligned(16)))
#define POINTER(name) char* name
#define ADDRESS(name) name
#define THREAD ((int)threadIdx.x)
#define GROUP_ID blockIdx.x
#define UNROLL_SOME _Pragma("unroll 4")
#define sync_shared() __syncthreads()
#define sync_global() __syncthreads()
#define compare_and_swap(at, old, value) atomicCAS(at, old, value)
#define high_product(a, b) __umulhi(a, b)
#define bits_of_f32(x) __float_as_uint(x)
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
#define f32_of_bits(x) __uint_as_float(x)
#define f64_of_bits(x) __longlong_as_double((i64)(x))
)";

constexpr std::string_view cuda_prelude = R"(#define WAVE 32
#define shuffle_xor(word, bit) __shfl_xor_sync(0xffffffffu, word, bit)
#define WIDEN_HALF(value, code) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code))
#define NARROW_HALF(code, value) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value))
)";

constexpr std::string_view hip_prelude = R"(#ifdef __GFX9__
#define WAVE 64
#else
#define WAVE 32
#endif
#define shuffle_xor(word, bit) __shfl_xor(word, bit)
#define WIDEN_HALF(value, code) value = (f32)__builtin_bit_cast(_Float16, code)
#define NARROW_HALF(code, value) code = __builtin_bit_cast(u16, (_Float16)value)
)";

}  // namespace

std::string prelude(Dialect dialect) {
  std::string text(common_prelude);
  if (dialect == Dialect::opencl) return text.append(opencl_prelude);
  text += cuda_and_hip_prelude;
  return text.append(dialect == Dialect::cuda ? cuda_prelude : hip_prelude);
}

}  // namespace ringlet::gpu::kernels
