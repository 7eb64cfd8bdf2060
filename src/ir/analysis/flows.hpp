// Which values each value's elements come from and go to, through regions as well.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.hpp"

namespace ringlet::ir {

using ValueSet = std::unordered_set<const Value*>;

struct Flow {
  enum class Kind : uint8_t {
    computed,   // From an operand to its node's first result.
    forwarded,  // Across a region's boundary, unchanged.
    stacked,    // From a row to its scan output.
    tied,  // Between the results of one computation, and from a loop's result to its carried value.
  };
  Kind kind;
  Value* from;
  Value* to;
};

class Flows {
 public:
  using Follows = std::function<bool(const Flow&)>;
  using MayEnter = std::function<bool(const Value*)>;

  // Has the flows for which `follows` is true, or else all of them.
  explicit Flows(const Function& function, Follows follows = {});

  // Each gives the seeds and all that they lead to, passing only through the values it may enter.
  ValueSet downstream(const Values& seeds, const MayEnter& may_enter = {}) const;
  ValueSet upstream(const Values& seeds, const MayEnter& may_enter = {}) const;
  ValueSet connected(const Values& seeds, const MayEnter& may_enter = {}) const;  // Either way.

 private:
  using Neighbours = std::unordered_map<const Value*, Values>;
  static ValueSet flood(Values pending, std::initializer_list<const Neighbours*> directions,
                        const MayEnter& may_enter);
  void add(Flow::Kind kind, Value* from, Value* to);
  void add_computation(const Node& node);
  void add_boundaries(const Node& node);

  Follows follows_;
  Neighbours next_, previous_;
};

}  // namespace ringlet::ir
