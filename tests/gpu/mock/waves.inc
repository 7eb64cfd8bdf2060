// The instructions in which a wave's lanes work together. Each element is in the lane and the
// register that its vendor's manual gives it. AMD's chips are told apart by their compiler's macros.
#ifdef __GFX9__
constexpr int wave_lanes = 64;
#else
constexpr int wave_lanes = 32;
#endif

// Gives what each lane of the wave has brought. Other waves do not wait, nor does this one for them.
template <class Offer>
static const Offer* meet(const Offer& own) {
  static Offer offers[2][256];  // A lane may bring the next before the others have read this.
  static unsigned char turns[256];
  Offer* all = offers[turns[threadIdx.x]++ % 2];
  all[threadIdx.x] = own;
  indices[4].x = wave_lanes;
  barrier();
  return all + threadIdx.x / wave_lanes * wave_lanes;
}

static int own_lane() { return threadIdx.x % wave_lanes; }

static unsigned __shfl_xor(unsigned word, int bit) { return meet(word)[own_lane() ^ bit]; }
#define __shfl_xor_sync(mask, word, bit) __shfl_xor(word, bit)

// A lane's registers of the two factors.
struct Offered {
  float a[16], b[16];
};

static const Offered* offer(const void* a, int a_count, const void* b, int b_count, bool is_bf16) {
  const auto element = [=](const void* registers, int i) {
    const unsigned short code = ((const unsigned short*)registers)[i];
    return is_bf16 ? __uint_as_float(code << 16) : (float)__builtin_bit_cast(_Float16, code);
  };
  Offered own;
  for (int i = 0; i < a_count; ++i) own.a[i] = element(a, i);
  for (int i = 0; i < b_count; ++i) own.b[i] = element(b, i);
  return meet(own);
}

#if defined(__GFX9__)
// v_mfma_f32_16x16x16: A[i][k] is item k % 4 of lane i + 16 * (k / 4), and B[k][j] likewise.
// D[i][j] is item i % 4 of lane j + 16 * (i / 4).
template <class Operand, class Sums>
static Sums mfma(Operand a, Operand b, Sums d, bool is_bf16) {
  static_assert(sizeof a == 8 && sizeof d == 16);
  const Offered* lanes = offer(&a, 4, &b, 4, is_bf16);
  for (int item = 0; item < 4; ++item) {
    const int i = own_lane() / 16 * 4 + item, j = own_lane() % 16;
    for (int k = 0; k < 16; ++k) {
      d[item] += lanes[i + 16 * (k / 4)].a[k % 4] * lanes[j + 16 * (k / 4)].b[k % 4];
    }
  }
  return d;
}
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) mfma(a, b, c, false)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) mfma(a, b, c, true)

#elif defined(__GFX11__)
// v_wmma_f32_16x16x16: A[i][k] is item k of both lane i and lane i + 16, and B[k][j] likewise.
// D[i][j] is item i / 2 of lane j + 16 * (i % 2).
template <class Operand, class Sums>
static Sums wmma(Operand a, Operand b, Sums d, bool is_bf16) {
  static_assert(sizeof a == 32 && sizeof d == 32);
  const Offered* lanes = offer(&a, 16, &b, 16, is_bf16);
  if (__builtin_memcmp(&lanes[own_lane()], &lanes[own_lane() ^ 16], sizeof(Offered))) __builtin_trap();
  for (int item = 0; item < 8; ++item) {
    const int i = 2 * item + own_lane() / 16, j = own_lane() % 16;
    for (int k = 0; k < 16; ++k) d[item] += lanes[i].a[k] * lanes[j].b[k];
  }
  return d;
}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) wmma(a, b, c, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) wmma(a, b, c, true)

#elif defined(__GFX12__)
// v_wmma_f32_16x16x16: A[i][k] is item k % 4 + 4 * (k / 8) of lane i + 16 * (k / 4 % 2), and
// B[k][j] likewise. D[i][j] is item i % 8 of lane j + 16 * (i / 8).
template <class Operand, class Sums>
static Sums wmma(Operand a, Operand b, Sums d, bool is_bf16) {
  static_assert(sizeof a == 16 && sizeof d == 32);
  const Offered* lanes = offer(&a, 8, &b, 8, is_bf16);
  for (int item = 0; item < 8; ++item) {
    const int i = own_lane() / 16 * 8 + item, j = own_lane() % 16;
    for (int k = 0; k < 16; ++k) {
      const int half = 16 * (k / 4 % 2), place = k % 4 + 4 * (k / 8);
      d[item] += lanes[i + half].a[place] * lanes[j + half].b[place];
    }
  }
  return d;
}
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) wmma(a, b, c, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c) wmma(a, b, c, true)

#else
// mma.m16n8k16: A[i][k] is item k % 2 + 2 * (i / 8) + 4 * (k / 8) of lane 4 * (i % 8) + k % 8 / 2.
// B[k][j] is item k % 2 + 2 * (k / 8) of lane 4 * j + k % 8 / 2. D[i][j] is item j % 2 + 2 * (i / 8)
// of lane 4 * (i % 8) + j / 2.
static void mma(float* d, const unsigned* a, const unsigned* b, bool is_bf16) {
  const Offered* lanes = offer(a, 8, b, 4, is_bf16);
  for (int item = 0; item < 4; ++item) {
    const int i = own_lane() / 4 + 8 * (item / 2), j = own_lane() % 4 * 2 + item % 2;
    for (int k = 0; k < 16; ++k) {
      d[item] += lanes[4 * (i % 8) + k % 8 / 2].a[k % 2 + 2 * (i / 8) + 4 * (k / 8)] *
                 lanes[4 * j + k % 8 / 2].b[k % 2 + 2 * (k / 8)];
    }
  }
}
// In place of the `asm volatile`.
#define MULTIPLY_IN_WARP(...) mma(c, a, b, PTX_TYPES[0] == 'b')
#endif
