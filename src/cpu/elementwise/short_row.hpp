// A formula on one short row, where deciding what to call would cost more than the calls. Every
// decision is made ahead, so a run only fills in addresses.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "cpu/elementwise/code.hpp"

namespace ringlet::cpu {

// A plan points into `code` and into itself, so a copy must plan again before it runs.
class ShortRow {
 public:
  // False if the row is too long, an operand is strided, or a step has no routine.
  bool plan(const FormulaCode& code, int64_t columns, std::span<const Strided> operands);

  template <class DataOf>
  void run(const DataOf& data_of_operand, std::byte* out) {
    for (const Blank& blank : blanks_) blank.argument->data = data_of_operand(blank.operand);
    Action& last = actions_.back();
    last.tile.out = out;
    for (const Action* action = actions_.data(); action != &last; ++action) action->run();
    last.run();
  }

 private:
  struct Action {
    TileRoutine routine;
    OutputTile tile;
    std::array<Strided, 3> arguments;

    void run() const { routine(tile, arguments[0], arguments[1], arguments[2]); }
  };

  struct Blank {
    Strided* argument;
    int operand;
  };

  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  std::vector<Blank> blanks_;
  std::vector<Action> actions_;
  std::vector<Strided> registers_;
  std::vector<Line> memory_;
};

}  // namespace ringlet::cpu
