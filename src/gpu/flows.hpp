// Which values each value's elements come from and go to, through regions as well.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/graph.hpp"

namespace ringlet::gpu {

using ValueSet = std::unordered_set<const ir::Value*>;

// The results of one computation flow into each other, as do a carried value and its loop's result.
class Flows {
 public:
  explicit Flows(const ir::Function& function);

  // Each gives the seeds and all that they lead to, passing only through the values it may enter.
  using MayEnter = std::function<bool(const ir::Value*)>;
  ValueSet downstream(const ir::Values& seeds, const MayEnter& may_enter) const;
  ValueSet upstream(const ir::Values& seeds, const MayEnter& may_enter) const;

 private:
  using Neighbours = std::unordered_map<const ir::Value*, ir::Values>;
  static ValueSet flood(ir::Values pending, const Neighbours& neighbours,
                        const MayEnter& may_enter);
  void add(ir::Value* from, ir::Value* to);
  void add_computation(const ir::Node& node);
  void add_control_flow(const ir::Node& node);

  Neighbours next_, previous_;
};

}  // namespace ringlet::gpu
