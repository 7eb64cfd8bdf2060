// Each vendor's matrix instruction, behind one description. Nothing else here knows the chip.
//
// A wave multiplies a block of 16 rows by a block of 32 columns, over 32 steps of depth. A row or a
// column is a line, and eight neighbouring elements of a line are a chunk. Each chip says which
// chunks a lane holds:
//
//   left_spot(i)     i < left_chunks      of the rows
//   right_spot(i)    i < right_chunks     of the columns
//   run_spot(i)      i < lane_runs        of the sums, where a chunk is a run of eight columns
//
// Left chunk i and run i both lie in the lane's row i % lane_rows. Other lanes with that row differ
// in the bits from first_partner to below partner_limit.
//
// An instruction does not mind in which order it meets the depth or the columns. The spots choose
// the order in which a lane reads 16 bytes at a time, and ends with neighbouring sums.

#define FOR(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define INLINED __attribute__((always_inline))
#define METHOD __device__ inline INLINED
#define LANE (THREAD % WAVE)

#if defined(__GFX9__) || defined(__GFX11__) || defined(__GFX12__)
#define VECTOR(name, Type, count) \
  typedef Type name __attribute__((vector_size(count * sizeof(Type))))
#if IS_BF16
typedef i16 Half;
#else
typedef _Float16 Half;
#endif
#else
template <class Type, int count>
struct alignas(16) Vector {
  Type elements[count];
  METHOD Type& operator[](int i) { return elements[i]; }
  METHOD Type operator[](int i) const { return elements[i]; }
};
#define VECTOR(name, Type, count) typedef Vector<Type, count> name
#endif

VECTOR(Chunk, u32, 4);
VECTOR(Run, f32, 8);

struct Spot {
  int line, chunk;
};

#if defined(__GFX9__)
// CDNA's v_mfma_f32_16x16x16. Lane 16 * part + line gives four steps of that line of each factor.
// It gets that line of the second factor times lines 4 * part to 4 * part + 3 of the first.
constexpr int left_chunks = 1, right_chunks = 2, lane_runs = 1, lane_rows = 1;
constexpr int first_partner = 16, partner_limit = 64;

DEVICE Spot left_spot(int) { return {LANE % 16, LANE / 16}; }
DEVICE Spot right_spot(int i) { return {LANE % 16 / 4 * 8 + 4 * i + LANE % 4, LANE / 16}; }
DEVICE Spot run_spot(int i) { return left_spot(i); }

VECTOR(Operand, Half, 4);
VECTOR(OperandWords, u32, 2);
VECTOR(Quad, f32, 4);

DEVICE Operand operand_of(Chunk chunk, int step) {
  return __builtin_bit_cast(Operand, (OperandWords{chunk[2 * step], chunk[2 * step + 1]}));
}

DEVICE void multiply_block(Run* sums, const Chunk* rows, const Chunk* columns) {
  FOR(step, 2)
    FOR(i, 2) {
      const Operand a = operand_of(columns[i], step), b = operand_of(rows[0], step);
      Quad quad = {sums[0][4 * i], sums[0][4 * i + 1], sums[0][4 * i + 2], sums[0][4 * i + 3]};
#if IS_BF16
      quad = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, quad, 0, 0, 0);
#else
      quad = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, quad, 0, 0, 0);
#endif
      FOR(j, 4) sums[0][4 * i + j] = quad[j];
    }
}

#elif defined(__GFX11__)
// RDNA 3's v_wmma_f32_16x16x16. Lane 16 * part + line gives all of that line of each factor. It
// gets that line of the second factor times the first's even lines, or in part 1 its odd lines.
constexpr int left_chunks = 4, right_chunks = 8, lane_runs = 2, lane_rows = 1;
constexpr int first_partner = 16, partner_limit = 32;

DEVICE Spot left_spot(int i) { return {LANE % 16, i}; }
DEVICE Spot right_spot(int i) { return {i / 4 * 16 + LANE % 2 * 8 + LANE % 16 / 2, i % 4}; }
DEVICE Spot run_spot(int i) { return {LANE % 16, 2 * i + LANE / 16}; }

VECTOR(Operand, Half, 16);
VECTOR(OperandWords, u32, 8);

DEVICE Operand operand_of(const Chunk* pair) {
  OperandWords words;
  FOR(i, 8) words[i] = pair[i / 4][i % 4];
  return __builtin_bit_cast(Operand, words);
}

DEVICE void multiply_block(Run* sums, const Chunk* rows, const Chunk* columns) {
  FOR(step, 2)
    FOR(i, 2) {
      const Operand a = operand_of(columns + 4 * i + 2 * step), b = operand_of(rows + 2 * step);
#if IS_BF16
      sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, sums[i]);
#else
      sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, sums[i]);
#endif
    }
}

#elif defined(__GFX12__)
// RDNA 4's v_wmma_f32_16x16x16. Lane 16 * part + line gives eight steps of that line of each
// factor. It gets that line of the second factor times lines 8 * part to 8 * part + 7 of the first.
constexpr int left_chunks = 2, right_chunks = 4, lane_runs = 2, lane_rows = 1;
constexpr int first_partner = 16, partner_limit = 32;

DEVICE Spot left_spot(int i) { return {LANE % 16, 2 * i + LANE / 16}; }
DEVICE Spot right_spot(int i) { return {i / 2 * 16 + LANE % 16, i % 2 * 2 + LANE / 16}; }
DEVICE Spot run_spot(int i) { return left_spot(i); }

VECTOR(Operand, Half, 8);

DEVICE void multiply_block(Run* sums, const Chunk* rows, const Chunk* columns) {
  FOR(step, 2)
    FOR(i, 2) {
      const Operand a = __builtin_bit_cast(Operand, columns[2 * i + step]);
      const Operand b = __builtin_bit_cast(Operand, rows[step]);
#if IS_BF16
      sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, sums[i]);
#else
      sums[i] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, sums[i]);
#endif
    }
}

#else
// NVIDIA's mma.m16n8k16. Lane 4 * line + part gives four steps of rows `line` and `line` + 8, and
// of column `line`. It gets those two rows times columns 2 * part and 2 * part + 1.
constexpr int left_chunks = 2, right_chunks = 4, lane_runs = 2, lane_rows = 2;
constexpr int first_partner = 1, partner_limit = 4;

DEVICE Spot left_spot(int i) { return {LANE / 4 + 8 * i, LANE % 4}; }
DEVICE Spot right_spot(int i) { return {LANE / 8 * 8 + 2 * i + LANE / 4 % 2, LANE % 4}; }
DEVICE Spot run_spot(int i) { return left_spot(i); }

#if IS_BF16
#define PTX_TYPES "bf16.bf16.f32 "
#else
#define PTX_TYPES "f16.f16.f32 "
#endif

DEVICE void multiply_block(Run* sums, const Chunk* rows, const Chunk* columns) {
  FOR(step, 2)
    FOR(i, 4) {
      const u32 a[4] = {rows[0][2 * step], rows[1][2 * step], rows[0][2 * step + 1],
                        rows[1][2 * step + 1]};
      const u32 b[2] = {columns[i][2 * step], columns[i][2 * step + 1]};
      f32 c[4] = {sums[0][2 * i], sums[0][2 * i + 1], sums[1][2 * i], sums[1][2 * i + 1]};
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." PTX_TYPES
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
      FOR(j, 4) sums[j / 2][2 * i + j % 2] = c[j];
    }
}
#endif

// Rounds eight numbers to the instruction's type.
DEVICE Chunk rounded(const Run& run) {
  Chunk chunk;
  FOR(i, 4) chunk[i] = (u32)as_factor(run[2 * i]) | (u32)as_factor(run[2 * i + 1]) << 16;
  return chunk;
}

// Makes a block of sums the rows of another product. Only RDNA 3 has to move any between lanes.
DEVICE void as_rows(Chunk* rows, const Run* sums) {
  FOR(i, lane_runs) {
    const Chunk own = rounded(sums[i]);
    if constexpr (left_chunks == lane_runs) {
      rows[i] = own;
    } else {
      FOR(j, 4) {
        const u32 other = shuffle_xor(own[j], first_partner);
        rows[2 * i][j] = LANE < first_partner ? own[j] : other;
        rows[2 * i + 1][j] = LANE < first_partner ? other : own[j];
      }
    }
  }
}
