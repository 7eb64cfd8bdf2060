// The IR's structure: SSA values, nodes with any number of results, and nested regions.
//
// A region uses the values and symbols of the regions around it directly. Every symbol is bound
// once, by a region on entry or by a node, and is visible from there to the end of that region.
// Unless its primitive says otherwise, a binder finds a symbol's value where the symbol stands
// alone as an extent of one of its arguments or results.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/origin.hpp"
#include "ir/primitives.hpp"
#include "ir/type.hpp"

namespace ringlet::ir {

class Node;
class Region;

struct Use {
  Node* node;
  int operand;
};

class Value {
 public:
  Value(Type initial, Node* producer, Region* argument_of)
      : type(std::move(initial)), producer_(producer), argument_of_(argument_of) {}

  Type type;
  std::string name;  // The ONNX value that this is, if any. Not unique.

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int rank() const { return static_cast<int>(type.shape.size()); }

  Node* producer() const { return producer_; }  // Null for a region's argument.
  Region& region() const;                       // Where it is defined.
  // The producer's attributes, if it is that primitive.
  template <class Primitive>
  Primitive* made_by() const;

  std::span<const Use> uses() const { return uses_; }
  void replace_uses_with(Value* other);

 private:
  friend class Node;
  Node* producer_;
  Region* argument_of_;
  std::vector<Use> uses_;
};

using Values = std::vector<Value*>;

class Node {
 public:
  explicit Node(Op initial);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Op op;
  Extents binds;    // Symbols that have a value once this node has run.
  Origins origins;  // The first is the one that an error names.

  const Traits& traits() const { return traits_of(op); }
  template <class Primitive>
  bool is() const {
    return std::holds_alternative<Primitive>(op);
  }
  // Null if the node is another primitive.
  template <class Primitive>
  Primitive* as() {
    return std::get_if<Primitive>(&op);
  }
  template <class Primitive>
  const Primitive* as() const {
    return std::get_if<Primitive>(&op);
  }

  const Values& operands() const { return operands_; }
  Value* operand(size_t index) const { return operands_[index]; }
  void set_operand(size_t index, Value* value);
  void set_operands(Values values);

  Values results() const;
  size_t result_count() const { return results_.size(); }
  Value* result(size_t index = 0) const { return results_[index].get(); }
  Value* add_result(Type type);
  void erase_result(size_t index);  // It must be unused.

  const std::vector<std::unique_ptr<Region>>& regions() const { return regions_; }
  Region& region(size_t index = 0) const { return *regions_[index]; }
  Region& add_region();

  Region& parent() const { return *parent_; }
  Node* next() const;  // Null after the last.
  // Moves the node into `region`, before `before` or else at the end.
  void move_to(Region& region, Node* before = nullptr);
  // Destroys the node, whose results must be unused.
  void erase();

 private:
  friend class Region;
  void link(size_t index);
  void unlink(size_t index);

  Values operands_;
  std::vector<uint32_t> use_positions_;  // Where each operand lists this use.
  std::vector<std::unique_ptr<Value>> results_;
  std::vector<std::unique_ptr<Region>> regions_;
  Region* parent_ = nullptr;
  std::list<Node>::iterator position_;
};

// A list of nodes in running order. A finished region ends with a Yield.
class Region {
 public:
  explicit Region(Node* owner = nullptr) : owner_(owner) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  Extents binds;  // Symbols that have a value on entry.

  Node* owner() const { return owner_; }  // Null for a function.

  Values arguments() const;
  Value* argument(size_t index) const { return arguments_[index].get(); }
  Value* add_argument(Type type);
  void erase_argument(size_t index);  // It must be unused.

  auto begin() { return nodes_.begin(); }
  auto end() { return nodes_.end(); }
  auto begin() const { return nodes_.begin(); }
  auto end() const { return nodes_.end(); }
  std::vector<Node*> nodes();  // A snapshot, for loops that insert or erase.
  Node& yield() { return nodes_.back(); }
  const Node& yield() const { return nodes_.back(); }

  // Adds a node with no results, before `before` or else at the end. Prefer a Builder.
  Node& insert(Op op, Values operands, Node* before = nullptr);

  // Whether `inner` is this region or lies within it.
  bool contains(const Region& inner) const;

 private:
  friend class Node;
  Node* owner_;
  std::vector<std::unique_ptr<Value>> arguments_;
  std::list<Node> nodes_;
};

// A whole program: its arguments are the model's inputs, and it yields the outputs.
using Function = Region;

template <class Primitive>
Primitive* Value::made_by() const {
  return producer_ != nullptr ? producer_->as<Primitive>() : nullptr;
}

// Visits every node in order, each before the nodes of its regions. The visitor may insert nodes
// before the one that it is given, and erase that node or earlier ones, unless it has regions.
void walk(Region& region, const std::function<void(Node&)>& visit);
void walk(const Region& region, const std::function<void(const Node&)>& visit);

// The outer values that a region uses, once for each use, in the order of a walk.
Values captures_of(const Region& region);

// Visits the extents in a node's attributes and result types, but not those in its regions.
void for_each_extent(Node& node, const std::function<void(Extent&)>& visit);
void for_each_extent(const Node& node, const std::function<void(const Extent&)>& visit);

// Replaces symbols throughout a region. The caller takes them out of their binders.
void substitute(Region& region, const ExtentMap<Extent>& replacements);

// The value's elements, if it is a constant.
const Tensor* constant_of(const Value* value);
// The value's elements in row-major order, if it is a small integer or bool tensor whose elements
// are known as extents.
std::optional<Extents> contents_of(const Value* value);
constexpr int64_t max_tracked_elements = 64;

}  // namespace ringlet::ir
