#include "ir/builder/builder.hpp"

#include <algorithm>
#include <numeric>

#include "ir/builder/contents.hpp"
#include "ir/builder/simplify.hpp"
#include "support/element.hpp"

namespace ringlet::ir {
namespace {

Range range_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (bit_width(dtype) == 64) return {};
  return {static_cast<int64_t>(lowest(dtype)), static_cast<int64_t>(highest(dtype))};
}

// Exporters join a few computed numbers with constants, and shuffle them, to make a list of pads.
constexpr int max_shuffles = 32;

// The elements of a tensor of static shape, with varying() for each that only a run can tell.
Extents known_elements(const Value* tensor, Evaluator evaluator, int& budget) {
  if (std::optional<Extents> contents = contents_of(tensor)) return *std::move(contents);
  Extents elements(product(tensor->shape()).offset(), Extent::varying());
  const Node* node = tensor->producer();
  if (node == nullptr || evaluator == nullptr || --budget < 0) return elements;
  bool is_shuffle = node->is<Concat>() || node->traits().has(Traits::view);
  for_each_extent(*node, [&](const Extent& extent) { is_shuffle &= extent.is_constant(); });
  if (!is_shuffle || std::ssize(elements) > max_tracked_elements) return elements;

  Extents given;
  std::vector<Tensor> operands;
  for (const Value* operand : node->operands()) {
    const std::optional<Dims> shape = constants(operand->shape());
    if (!shape || element_count(*shape) > max_tracked_elements) return elements;
    Dims positions(element_count(*shape));
    std::iota(positions.begin(), positions.end(), std::ssize(given));
    operands.push_back(Tensor::of(*shape, positions));
    const Extents part = known_elements(operand, evaluator, budget);
    given.insert(given.end(), part.begin(), part.end());
  }
  const Dims moved = evaluator(node->op, operands)[0].integers();
  std::ranges::transform(moved, elements.begin(), [&](int64_t from) { return given[from]; });
  return elements;
}

}  // namespace

Builder::Builder(Region& region, Evaluator evaluator) : region_(&region), evaluator_(evaluator) {}

Builder::Builder(Node& before, Evaluator evaluator)
    : origins(before.origins), region_(&before.parent()), before_(&before), evaluator_(evaluator) {}

Node& Builder::insert(Op op, Values operands, Extents binds) {
  Node& node = region_->insert(std::move(op), std::move(operands), before_);
  node.binds = std::move(binds);
  node.origins = origins;
  if (node.traits().has(Traits::declares_type)) return node;
  try {
    for (Type& type : infer_types(node)) node.add_result(std::move(type));
  } catch (...) {
    node.erase();
    throw;
  }
  return node;
}

Value* Builder::add(Op op, Values operands) {
  Node& node = insert(std::move(op), std::move(operands));
  Value* simpler = simplify(*this, node);
  if (simpler == nullptr) return node.result();
  node.erase();
  return simpler;
}

std::optional<bool> Builder::decide(const Extent& condition) const {
  if (condition.is_constant()) return condition != 0;
  if (const auto fact = facts_.find(condition); fact != facts_.end()) return fact->second;

  // What holds for n + 1, whatever n is, holds for a symbol that is known to be positive.
  ExtentMap<Extent> raised;
  for (const Extent& symbol : symbols_in(condition)) {
    if (symbol.range().low != 0) continue;
    const auto fact = facts_.find(less(0, symbol));
    if (fact != facts_.end() && fact->second) raised.emplace(symbol, symbol + 1);
  }
  if (raised.empty()) return {};
  const Extent settled = substitute(condition, raised);
  return settled.is_constant() ? std::optional(settled != 0) : std::nullopt;
}

void Builder::assume(const Extent& condition) {
  if (decide(condition)) return;
  for (const bool holds : {true, false}) {
    facts_.emplace(fact_order_.emplace_back(holds ? condition : negate(condition)), holds);
  }
  const Term* term = condition.term();
  if (term == nullptr || term->kind != Term::Kind::min) return;
  for (const Extent& part : term->arguments) {
    if (part.range().low == 0 && part.range().high == 1) assume(part);
  }
}

Extents Builder::to_host(Value* tensor) {
  if (std::optional<Extents> contents = contents_of(tensor)) return *std::move(contents);
  if (const auto read = reads_.find(tensor); read != reads_.end()) return read->second;
  if (!is_integer(tensor->dtype()) && tensor->dtype() != DType::boolean) {
    fail(ErrorKind::invalid_model, "expected integers, but got {}", tensor->dtype());
  }
  if (const Tensor* constant = constant_of(tensor)) return shape_of(constant->integers());
  const std::optional<int64_t> count = product(tensor->shape()).constant();
  if (!count) fail(ErrorKind::internal, "to_host of {}", to_string(tensor->type));
  Extents symbols;
  while (std::ssize(symbols) < *count) symbols.push_back(Extent::symbol(range_of(tensor->dtype())));
  if (*count > 0) insert(ToHost{}, {tensor}, symbols);
  int budget = max_shuffles;
  const Extents known = known_elements(tensor, evaluator_, budget);
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i] != Extent::varying()) symbols[i] = known[i];
  }
  read_order_.push_back(tensor);
  return reads_[tensor] = symbols;
}

Extent Builder::length(Value* value) {
  const Type& type = value->type;
  if (type.rank == Type::Rank::vacant && (type.kind == Type::Kind::tensor || !type.is_optional)) {
    return 0;
  }
  if (value->made_by<SequenceMake>() != nullptr) return std::ssize(value->producer()->operands());
  if (const auto read = reads_.find(value); read != reads_.end()) return read->second[0];
  const Extent symbol = Extent::symbol(type.is_optional ? Range{0, 1} : axis_range);
  insert(Length{}, {value}, {symbol});
  read_order_.push_back(value);
  reads_[value] = {symbol};
  return symbol;
}

Extent Builder::abbreviate(const Extent& extent) {
  if (!has_more_factors(extent, max_unabbreviated_factors) &&
      symbols_in(extent).size() <= max_unabbreviated_symbols) {
    return extent;
  }
  const auto [entry, is_new] = abbreviations_.try_emplace(extent);
  if (is_new) {
    Range range = extent.range();
    if (decide(less_equal(0, extent)) == true) range.low = std::max<int64_t>(range.low, 0);
    entry->second = Extent::symbol(range);
    insert(Let{extent}, {}, {entry->second});
    abbreviation_order_.push_back(extent);
  }
  return entry->second;
}

void Builder::append_part(Check& check, std::string_view text) { check.text.back() += text; }

void Builder::append_part(Check& check, const Extent& extent) {
  if (extent.is_constant()) return append_part(check, std::to_string(extent.offset()));
  check.values.push_back(extent);
  check.text.emplace_back();
}

void Builder::append_part(Check& check, const Shape& shape) {
  append_part(check, "[");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) append_part(check, ", ");
    append_part(check, shape[axis]);
  }
  append_part(check, "]");
}

void Builder::add_check(Check check) {
  if (decide(check.condition) == false) {
    std::string message = check.text[0];
    for (size_t i = 0; i < check.values.size(); ++i) {
      message +=
          (check.values[i].is_symbol() ? to_string(check.values[i]) : "?") + check.text[i + 1];
    }
    throw ShapeError(message);
  }
  assume(check.condition);
  insert(std::move(check));
}

Builder::Scope::Scope(Builder& builder, Region& region)
    : builder_(builder),
      region_(std::exchange(builder.region_, &region)),
      before_(std::exchange(builder.before_, nullptr)),
      fact_count_(builder.fact_order_.size()),
      read_count_(builder.read_order_.size()),
      abbreviation_count_(builder.abbreviation_order_.size()) {}

Builder::Scope::~Scope() {
  builder_.region_ = region_;
  builder_.before_ = before_;
  for (; builder_.fact_order_.size() > fact_count_; builder_.fact_order_.pop_back()) {
    builder_.facts_.erase(builder_.fact_order_.back());
  }
  for (; builder_.read_order_.size() > read_count_; builder_.read_order_.pop_back()) {
    builder_.reads_.erase(builder_.read_order_.back());
  }
  for (Extents& order = builder_.abbreviation_order_; order.size() > abbreviation_count_;
       order.pop_back()) {
    builder_.abbreviations_.erase(order.back());
  }
}

}  // namespace ringlet::ir
