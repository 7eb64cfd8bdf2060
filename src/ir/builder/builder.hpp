// Adds nodes to a region: infers their types, stamps their origins, and simplifies as it goes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "ir/type_rules.hpp"

namespace ringlet::ir {

// Computes a primitive from constant operands. reference::compute is the one implementation.
using Evaluator = std::vector<Tensor> (*)(const Op& op, std::span<const Tensor> operands);

class Builder {
 public:
  // Appends to the region. Without an evaluator, nothing is computed from constants.
  explicit Builder(Region& region, Evaluator evaluator = nullptr);
  // Inserts before the node, and takes its origins.
  explicit Builder(Node& before, Evaluator evaluator = nullptr);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Origins origins;         // Given to each new node.
  bool may_assume = true;  // See try_assuming().

  Region& region() const { return *region_; }
  Evaluator evaluator() const { return evaluator_; }

  // Adds a node just as given. Results are inferred, unless the primitive declares its types: then
  // the caller adds them.
  Node& insert(Op op, Values operands = {}, Extents binds = {});
  // Adds a primitive that has one result, and returns that or a simpler value that equals it.
  Value* add(Op op, Values operands = {});

  // Fails the run unless the condition holds; throws a ShapeError now if it never can. The parts
  // of the message are text, extents and shapes, and extents are shown with their run-time values.
  template <class... Parts>
  void require(const Extent& condition, const Parts&... parts) {
    if (decide(condition) == true) return;
    add_check(check_of(condition, parts...));
  }
  // Leaves out a rare case whose extents would hide those of the usual one from the passes. Returns
  // whether the caller may rely on the condition. If not, it must build what is right either way.
  template <class... Parts>
  bool try_assuming(const Extent& condition, const Parts&... parts) {
    if (const std::optional<bool> known = decide(condition)) return *known;
    if (!may_assume) return false;
    Check check = check_of(condition, parts...);
    check.is_assumption = true;
    add_check(std::move(check));
    return true;
  }
  // Requires two extents to be equal, and returns the simpler.
  template <class... Parts>
  Extent unify(const Extent& a, const Extent& b, const Parts&... parts) {
    require(equal(a, b), parts...);
    return a.is_constant() || !b.is_constant() ? a : b;
  }

  // What is known here about a condition, from its range and from earlier checks and branches.
  std::optional<bool> decide(const Extent& condition) const;
  void assume(const Extent& condition);

  // The elements of an integer or bool tensor of static shape, read when run if need be.
  Extents to_host(Value* tensor);
  // The length of a sequence, or whether an optional is present.
  Extent length(Value* value);

  // The extent, or if it is large a symbol that has its value. Equal extents get the same symbol.
  Extent abbreviate(const Extent& extent);

  // While one lives, the builder appends to another region. What it learns there is then forgotten.
  class Scope {
   public:
    Scope(Builder& builder, Region& region);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Builder& builder_;
    Region* region_;
    Node* before_;
    size_t fact_count_;
    size_t read_count_;
    size_t abbreviation_count_;
  };

 private:
  template <class... Parts>
  static Check check_of(const Extent& condition, const Parts&... parts) {
    Check check{condition, {""}, {}};
    (append_part(check, parts), ...);
    return check;
  }
  static void append_part(Check& check, std::string_view text);
  static void append_part(Check& check, const Extent& extent);
  static void append_part(Check& check, const Shape& shape);
  void add_check(Check check);

  Region* region_;
  Node* before_ = nullptr;
  Evaluator evaluator_;
  // Conditions that hold, and values and extents that have symbols, each with its order of arrival.
  ExtentMap<bool> facts_;
  Extents fact_order_;
  std::unordered_map<const Value*, Extents> reads_;
  std::vector<const Value*> read_order_;
  ExtentMap<Extent> abbreviations_;
  Extents abbreviation_order_;
};

// An extent with more factors than this is large. All work on an extent takes time in proportion to
// its factors, so without a bound a chain of nodes that each add some would take quadratic time.
constexpr size_t max_unabbreviated_factors = 64;
// So is one with more symbols than this. A network's own extents have a batch and a few lengths.
constexpr size_t max_unabbreviated_symbols = 10;

}  // namespace ringlet::ir
