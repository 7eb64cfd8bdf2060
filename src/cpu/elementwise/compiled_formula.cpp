// Runs lowered formulas block by block.
//
// A register is a strided matrix, so an operand is read where it lies and a broadcast stays a
// stride of zero. A step whose arguments are all constant along an axis is computed once for it.
#include "cpu/elementwise/compiled_formula.hpp"

#include <alloca.h>

#include <algorithm>
#include <array>

#include "cpu/elementwise/code.hpp"
#include "reference/scalar.hpp"

namespace ringlet::cpu {
namespace {

// Shorter rows fill no vector, so their elements are first gathered into one long row.
constexpr int64_t shortest_row = 8;
// The width of a block that has a transposed operand: square, for f32.
constexpr int64_t transposed_columns = 32;

bool is_unit(int64_t stride) { return static_cast<uint64_t>(stride) <= 1; }
bool is_flat(const Strided& x, int64_t columns) { return x.row == x.column * columns; }
Strided transposed(const Strided& x) { return {x.data, x.column, x.row}; }

[[gnu::noinline]] void call_reference(const FormulaCode::RoutineCall& step, const OutputTile& tile,
                                      const std::array<Strided, 3>& arguments) {
  constexpr int64_t chunk = 128;
  std::array<std::array<FormulaCode::Element, chunk>, 3> repeated;
  std::array<reference::Block, 3> blocks{};
  const auto used = static_cast<size_t>(step.argument_count);
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; column += chunk) {
      const int64_t count = std::min(chunk, tile.columns - column);
      for (size_t i = 0; i < used; ++i) {
        const Strided& x = arguments[i];
        const int64_t size = size_of(step.argument_types[i]);
        blocks[i] = {step.argument_types[i], x.data + (row * x.row + column * x.column) * size};
        if (x.column != 0) continue;
        auto* copies = reinterpret_cast<std::byte*>(repeated[i].data());
        copy_matrix(size, 1, count, {blocks[i].data, 0, 0}, copies, 0);
        blocks[i].data = copies;
      }
      std::byte* out = tile.out + (row * tile.out_row + column) * size_of(step.result_type);
      reference::compute_block({step.op, step.result_type}, {blocks.data(), used}, out, count);
    }
  }
}

inline void call(const FormulaCode::RoutineCall& step, const OutputTile& tile, const Strided& a,
                 const Strided& b, const Strided& c) {
  if (step.routine != nullptr) return step.routine(tile, a, b, c);
  call_reference(step, tile, {a, b, c});
}

// Makes one long row of the tile where the strides allow.
void call_on_rows(const FormulaCode::RoutineCall& step, const OutputTile& tile, const Strided& a,
                  const Strided& b, const Strided& c) {
  const int64_t columns = tile.columns;
  const OutputTile line{tile.out, 0, 1, tile.rows * columns};
  if (tile.out_row != columns) return call(step, tile, a, b, c);
  if (is_flat(a, columns) && is_flat(b, columns) && is_flat(c, columns)) {
    return call(step, line, a, b, c);
  }
  if (columns == 1 && is_unit(a.row | b.row | c.row)) {
    return call(step, line, transposed(a), transposed(b), transposed(c));
  }
  call(step, tile, a, b, c);
}

// The state of one call, all of which is on the caller's stack.
struct Machine {
  const FormulaCode& code;
  const Strided* operands;
  Strided* registers;
  std::byte* memory;
  int64_t register_bytes;
  int64_t all_columns;

  std::byte* memory_of(int64_t index) const { return memory + index * register_bytes; }

  // `top` and `left` place the tile among the operands.
  void run_row(const OutputTile& tile, int64_t top, int64_t left) const {
    int64_t index = 0;
    for (const FormulaCode::Input& input : code.inputs) {
      const Strided& x = operands[input.operand];
      Strided& held = registers[index];
      held = {x.data + (top * x.row + left * x.column) * input.element_size, 0, x.column};
      if (!is_unit(x.column)) gather(index, 1, tile.columns);
      ++index;
    }
    for (const auto* step = code.steps.data();; ++step) {
      const Strided& a = registers[step->arguments[0]];
      const Strided& b = registers[step->arguments[1]];
      const Strided& c = registers[step->arguments[2]];
      if (step == &code.steps.back()) return call(*step, tile, a, b, c);
      const int64_t column = a.column | b.column | c.column;
      std::byte* out = memory_of(step->result);
      registers[step->result] = {out, 0, column};
      call(*step, {out, 0, 1, column != 0 ? tile.columns : 1}, a, b, c);
    }
  }

  void run_rows(const OutputTile& tile, int64_t top, int64_t left) const {
    for (int64_t index = 0; index < std::ssize(code.inputs); ++index) load(index, tile, top, left);
    for (const FormulaCode::RoutineCall& step : code.steps) {
      const Strided& a = registers[step.arguments[0]];
      const Strided& b = registers[step.arguments[1]];
      const Strided& c = registers[step.arguments[2]];
      const bool is_last = &step == &code.steps.back();
      if (is_last && (tile.columns >= shortest_row || tile.out_row == tile.columns)) {
        return call_on_rows(step, tile, a, b, c);
      }
      const int64_t rows = (a.row | b.row | c.row) != 0 ? tile.rows : 1;
      const int64_t columns = (a.column | b.column | c.column) != 0 ? tile.columns : 1;
      std::byte* out = memory_of(step.result);
      registers[step.result] = {out, rows > 1 ? columns : 0, columns > 1 ? 1 : 0};
      call_on_rows(step, {out, columns, rows, columns}, a, b, c);
    }
    copy_matrix(code.result_size, tile.rows, tile.columns, registers[code.steps.back().result],
                tile.out, tile.out_row);
  }

  void load(int64_t index, const OutputTile& tile, int64_t top, int64_t left) const {
    const FormulaCode::Input& input = code.inputs[index];
    const Strided& x = operands[input.operand];
    registers[index] = {x.data + (top * x.row + left * x.column) * input.element_size, x.row,
                        x.column};
    const bool is_short = tile.columns < shortest_row && !is_flat(x, tile.columns);
    if (is_short && x.row == 0 && top > 0 && tile.columns == all_columns) {
      registers[index] = {memory_of(index), tile.columns, 1};  // As the first block left it.
    } else if (is_short || !is_unit(x.column)) {
      gather(index, x.row != 0 || is_short ? tile.rows : 1, tile.columns);
    } else if (x.column == 0 && !is_unit(x.row)) {
      gather(index, tile.rows, 1);
    }
  }

  // Makes an input register dense.
  [[gnu::noinline]] void gather(int64_t index, int64_t rows, int64_t columns) const {
    std::byte* to = memory_of(index);
    copy_matrix(code.inputs[index].element_size, rows, columns, registers[index], to, columns);
    registers[index] = {to, rows > 1 ? columns : 0, columns > 1 ? 1 : 0};
  }

  [[gnu::noinline]] void run_blocks(OutputTile whole) const {
    int64_t width = std::min(whole.columns, code.block);
    for (const FormulaCode::Input& input : code.inputs) {
      const Strided& x = operands[input.operand];
      if (whole.rows > 1 && x.row == 1 && !is_unit(x.column)) {
        width = std::min(width, std::max(transposed_columns, code.block / whole.rows));
      }
    }
    const int64_t height = code.block / width;
    for (int64_t top = 0; top < whole.rows; top += height) {
      for (int64_t left = 0; left < whole.columns; left += width) {
        const OutputTile tile{whole.out + (top * whole.out_row + left) * code.result_size,
                              whole.out_row, std::min(height, whole.rows - top),
                              std::min(width, whole.columns - left)};
        tile.rows == 1 ? run_row(tile, top, left) : run_rows(tile, top, left);
      }
    }
  }
};

}  // namespace

CompiledFormula::CompiledFormula(const ir::Formula& formula)
    : code_(std::make_shared<FormulaCode>(lower_formula(formula))) {}

void CompiledFormula::run(int64_t rows, int64_t columns, const Strided* operands, std::byte* out,
                          int64_t out_row_stride) const {
  if (rows == 0 || columns == 0) return;
  const FormulaCode& code = *code_;
  const int64_t writable = code.writable_registers();
  // Rounding up to an odd number of cache lines keeps registers from aliasing 4 KB apart.
  const int64_t register_bytes =
      ((std::min(rows * columns, code.block) * code.widest + 63) & -64) | 64;
  auto* registers =
      static_cast<Strided*>(alloca((writable + code.constants.size()) * sizeof(Strided)));
  auto* memory =
      static_cast<std::byte*>(__builtin_alloca_with_align(writable * register_bytes, 512));
  Strided* constant = registers + writable;
  for (const FormulaCode::Element& element : code.constants) {
    *constant++ = {reinterpret_cast<const std::byte*>(&element), 0, 0};
  }
  const Machine machine{code, operands, registers, memory, register_bytes, columns};
  const OutputTile whole{out, out_row_stride, rows, columns};
  rows == 1 && columns <= code.block ? machine.run_row(whole, 0, 0) : machine.run_blocks(whole);
}

}  // namespace ringlet::cpu
