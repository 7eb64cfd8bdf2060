// Goes before a kernel's CUDA or HIP source, to make it C++ for the host. It includes no header,
// since that would take longer than the kernel does to compile.
static struct { unsigned x; } indices[5];
static void (*barrier)();
#define threadIdx indices[0]
#define blockIdx indices[1]
#define blockDim indices[2]
#define gridDim indices[3]
#define __global__
#define address_space(number)
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __syncthreads() barrier()

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __umulhi(a, b) ((unsigned)((unsigned long long)(unsigned)(a) * (unsigned)(b) >> 32))
#define __expf(x) __builtin_expf(x)
#define __threadfence()
#define atomicAdd(at, value) __sync_fetch_and_add(at, value)
#define atomicCAS(at, old, value) __sync_val_compare_and_swap(at, old, value)

// PTX for the two conversions of a half.
static void convert(unsigned short& code, float& value, bool widens) {
  if (widens) value = (float)__builtin_bit_cast(_Float16, code);
  if (!widens) code = __builtin_bit_cast(unsigned short, (_Float16)value);
}
#define asm(...) convert((unsigned short&)code, (float&)value, #__VA_ARGS__[5] == 'f')

#include "waves.inc"

#define UNARY(name) \
  static inline float name(float x) { return __builtin_##name##f(x); } \
  static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
  static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  static inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign)
static inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
template <class T> T sinpi(T x) { return __builtin_sinl(x * 3.14159265358979323846L); }
template <class T> T cospi(T x) { return __builtin_cosl(x * 3.14159265358979323846L); }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

static const long* kernel_arguments;
#define __builtin_amdgcn_kernarg_segment_ptr() kernel_arguments

static char* take(const long*& word, char*) { return (char*)*word++; }
static const long long* take(const long*& word, const long long*) { return (const long long*)*word++; }
static long long take(const long*& word, long long) { return *word++; }

template <class... Parameters>
struct Signature {
  static constexpr int count = sizeof...(Parameters);
  static constexpr int pointers = (__is_same(Parameters, char*) + ...);
  static constexpr bool table = (__is_same(Parameters, const long long*) || ...);
  Signature(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  static void call(void (*kernel)(Parameters...), const long* word) {
    kernel_arguments = word;
    Signature{kernel, take(word, Parameters())...};
  }
};
template <class... Parameters>
Signature<Parameters...> signature_of(void (*)(Parameters...));

#define EXPORT(kernel)                                               \
  using Own = decltype(signature_of(kernel));                        \
  struct Exported { int count; void (*run)(const long*); void* indices; void* barrier; int pointers; bool table; }; \
  Exported mock_entry{Own::count, [](const long* words) { Own::call(kernel, words); }, indices, &barrier, Own::pointers, Own::table};
