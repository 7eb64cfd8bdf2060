// One step of a fused kernel: a device function in which one group computes its part of a node.
//
// A step is printed from extents, so it serves every shape. It has the kernel's Arguments as `p`,
// and as `s` the Scope: the group's memory, and the symbols that the kernel itself binds.
// Coordinates are those of the whole tensor, even where the group has only some of its lanes.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "ir/graph.hpp"
#include "lower/layout.hpp"

namespace ringlet::gpu::kernels {

// Where a value's elements are.
struct Located {
  std::string pointer;
  int storage = 0;  // Equal for values that may share elements.
  DType dtype = DType::undefined;
  ir::Shape shape;
  lower::Layout layout;
};

// A box of coordinates.
struct Box {
  ir::Extents starts;
  ir::Shape shape;

  static Box whole(const ir::Shape& shape) { return {ir::Extents(shape.size()), shape}; }
};

// What the kernel calls each symbol. One that it has not named is the host's, and so a parameter.
struct SymbolNames {
  ir::ExtentMap<std::string> names;
  ir::Extents parameters;
};

using Coordinates = std::vector<std::string>;

class Step {
 public:
  explicit Step(SymbolNames& symbols) : symbols_(symbols) {}

  // These give C expressions.
  std::string wide(const ir::Extent& extent);   // An i64.
  std::string index(const ir::Extent& extent);  // An Index.
  // The element as it is stored. The value broadcasts to the coordinates.
  std::string read(const Located& value, const Coordinates& at);

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    add(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  void add(std::string_view lines);
  void write(const Located& value, const Coordinates& at, std::string_view element);
  // Declares the coordinates of a row-major position in the box.
  Coordinates unravel(std::string_view name, std::string_view position, const Box& box);
  // Shares the box's elements among the threads.
  void for_each(const Box& box, const std::function<void(const Coordinates&)>& print);

  std::string function(std::string_view type, std::string_view name) const;

  std::set<int> reads, writes;  // Storages.

 private:
  std::string element_of(const Located& value, const Coordinates& at);
  std::string spell(const ir::Extent& extent);

  SymbolNames& symbols_;
  ir::ExtentMap<std::string> known_;
  std::string extents_, body_;
  int depth_ = 1;
};

// What a step computes. The box is the group's part of the result.
struct StepTask {
  const ir::Node& node;
  std::vector<Located> operands;
  Located result;
  Box box;
  int64_t origin = 0;  // Which of the fusion's origins a bad index names.
};

bool has_step(const ir::Node& node);
// A scatter's result must already hold its first operand. A reshape's step is a copy.
void print_step(Step& step, const StepTask& task);

}  // namespace ringlet::gpu::kernels
