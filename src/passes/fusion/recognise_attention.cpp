// Finds attention: a product, any elementwise work, a softmax, and another product.
//
//   %p = matmul %q, %k
//   %s = map %p * 0.125 + %mask          =>     %y = attention %q, %k, %v, %mask
//   %w = softmax %s                                  scores $0 * 0.125 + $1
//   %y = matmul %w, %v
//
// Reshapes and transposes may lie anywhere between the products. The attention has an axis for each
// factor that those merge or split, and so does one whose keys are repeated for a group of heads:
// it reads them through the broadcast, and no reshape has to copy them.
#include <algorithm>

#include "passes/fusion/formula_writer.hpp"
#include "passes/layout/axes.hpp"
#include "passes/layout/factors.hpp"
#include "passes/operation.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace ringlet::passes {

using namespace ir;

namespace {

// Exporters put up to about ten nodes between the products. A bound keeps the search linear.
constexpr int max_attention_steps = 64;

bool only_reorders(const Value* value) {
  return value->made_by<Reshape>() != nullptr || value->made_by<Transpose>() != nullptr;
}

// Whether the value is made from constants alone. A product does better to pack such weights.
bool comes_from_constants(const Value* value, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || --budget < 0) return false;
  if (node->is<Const>() || node->is<Dequantise>()) return true;
  if (!node->is<Map>() && !node->traits().has(Traits::view)) return false;
  return std::ranges::all_of(node->operands(), [&](const Value* operand) {
    return comes_from_constants(operand, budget);
  });
}

bool multiplies_activations(const Node& node) {
  const auto* product = node.as<MatMul>();
  if (product == nullptr || !product->epilogue.empty()) return false;
  int budget = max_attention_steps;
  const DType dtype = node.operand(0)->dtype();  // Only a GPU leaves products in 16 bits.
  return (dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16) &&
         node.operand(0) != node.operand(1) && !comes_from_constants(node.operand(1), budget);
}

// The path of the scores ------------------------------------------------------------------------

// Appends the values that lead from a product to this one, and to nothing else.
bool find_scores(Value* value, Values& path, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || sole_user(value) == nullptr || --budget < 0) return false;
  const auto leads_here = [&](Value* operand) {
    return (!node->is<Map>() || !repeats(operand->shape(), value->shape())) &&
           find_scores(operand, path, budget);
  };
  const bool is_found = node->is<Map>() || only_reorders(value)
                            ? std::ranges::any_of(node->operands(), leads_here)
                            : multiplies_activations(*node);
  if (is_found) path.push_back(value);
  return is_found;
}

// Writes a map, and the maps that give it truth values. Counts their uses of other values.
int32_t write_with_conditions(FormulaWriter& writer, const Node& map, size_t& uses) {
  for (Value* operand : map.operands()) {
    const bool is_condition = operand->dtype() == DType::boolean && writer.fits() &&
                              operand->made_by<Map>() != nullptr && sole_user(operand) == &map;
    if (is_condition && uses < max_attention_steps) {
      writer.define(operand, write_with_conditions(writer, *operand->producer(), uses));
    } else {
      ++uses;
    }
  }
  return writer.write(map.as<Map>()->formula, map.operands());
}

// x in select(x != x, 0, x), if nothing else uses it.
Value* match_nan_guard(const Value* value) {
  const Map* map = value->made_by<Map>();
  if (map == nullptr || map->formula.code.back().op != ScalarOp::select) return nullptr;
  FormulaWriter writer;
  size_t uses = 0;
  const Formula formula = writer.ending_at(write_with_conditions(writer, *value->producer(), uses));
  if (writer.operands().size() != 1) return nullptr;
  const auto argument = [&](const Instruction& instruction, int index) -> const Instruction& {
    return formula.code[instruction.arguments[index]];
  };
  const Instruction& choice = formula.code.back();
  const bool is_negated = argument(choice, 0).op == ScalarOp::bit_not;
  const Instruction& test = is_negated ? argument(argument(choice, 0), 0) : argument(choice, 0);
  const int32_t kept = choice.arguments[is_negated ? 2 : 1];
  const Instruction& other = argument(choice, is_negated ? 1 : 2);
  const bool is_guard = test.op == ScalarOp::equal && test.arguments[0] == kept &&
                        test.arguments[1] == kept && formula.code[kept].op == ScalarOp::operand &&
                        other.op == ScalarOp::constant && other.real == 0;
  Value* x = writer.operands()[0];
  const bool is_private = x->uses().size() == uses && &x->region() == &value->region();
  return is_guard && is_private && x->type == value->type ? x : nullptr;
}

// The values from the first product's result to these weights. Empty if they are no such thing.
Values find_path(Value* weights) {
  Values after;  // From the softmax on, last first.
  for (bool is_guarded = false; after.empty() || after.back()->made_by<Softmax>() == nullptr;) {
    if (weights == nullptr || after.size() == max_attention_steps) return {};
    if (!is_guarded && sole_user(weights) == nullptr) return {};
    after.push_back(weights);
    is_guarded = !only_reorders(weights) && weights->made_by<Softmax>() == nullptr;
    weights = is_guarded ? match_nan_guard(weights) : weights->producer()->operand(0);
  }
  Values path;
  int budget = max_attention_steps;
  if (after.back()->made_by<Softmax>()->log || !find_scores(weights, path, budget) ||
      path[0]->dtype() != weights->dtype()) {
    return {};
  }
  path.insert(path.end(), after.rbegin(), after.rend());
  return path;
}

// The axes --------------------------------------------------------------------------------------

struct Factored {
  Value* value = nullptr;
  FactoredAxes axes;
  Pieces pieces;  // The finest, once all splits are known.
};

bool has_factor(const Pieces& pieces, int64_t factor) {
  return std::ranges::find(pieces, factor, &Piece::factor) != pieces.end();
}

// Each step says whether it can go on. None changes the function before the last.
class AttentionMatch {
 public:
  // `side` is the operand of `mix` that the path ends in.
  AttentionMatch(Node& mix, size_t side, Values path)
      : mix_(mix), side_(side), path_(std::move(path)) {}

  bool match() {
    if (!start() || !follow_path() || !describe_values()) return false;
    if (has_factor(queries_.axes.end()[-2], position_)) std::swap(queries_, keys_);
    look_through_repeats(keys_);
    look_through_repeats(values_);
    return find_pieces() && choose_order();
  }

  void rewrite() {
    Builder builder = builder_before(mix_);
    builder.origins = path_[0]->producer()->origins;
    const auto arranged = [&](const Factored& x, int64_t row, int64_t column) {
      return arrange(builder, x.value, x.pieces, order_with(row, column));
    };
    Values operands{arranged(queries_, row_, depth_), arranged(keys_, depth_, position_),
                    arranged(values_, position_, width_)};
    widen_to_scores(builder, operands[0], operands[1]);
    for (const Factored& other : others_) operands.push_back(arranged(other, row_, position_));
    Value* result = builder.add(op_, std::move(operands));

    const Dims order = order_with(row_, width_);
    Pieces pieces;
    for (size_t axis = 0; axis < order.size(); ++axis) {
      if (result->shape()[axis] != 1) pieces.push_back({order[axis], result->shape()[axis]});
    }
    Dims wanted;
    for (const Piece& piece : result_.pieces) wanted.push_back(piece.factor);
    Value* in_order = arrange(builder, result, pieces, wanted);
    replace_node(mix_, builder.add(Reshape{mix_.result()->shape()}, {in_order}),
                 result->producer());
  }

 private:
  // The operand of a product, given the factors of its leading axes and of its last two.
  static bool describe(Factored& x, Value* value, FactoredAxes leading, Pieces row, Pieces column) {
    leading.push_back(std::move(row));
    leading.push_back(std::move(column));
    const std::optional<FactoredAxes> axes = axes_beside(leading, value->shape());
    if (axes) x = {value, *axes, {}};
    return axes.has_value();
  }

  static FactoredAxes leading_of(const FactoredAxes& axes) {
    return {axes.begin(), axes.end() - 2};
  }

  bool start() {
    const Node& product = *path_[0]->producer();
    FactoredAxes& axes = weights_.axes;
    for (const Extent& extent : path_[0]->shape()) axes.push_back({factors_.add(extent)});
    const Piece depth = factors_.add(product.operand(0)->shape().back());
    depth_ = depth.factor;
    return describe(queries_, product.operand(0), leading_of(axes), axes.end()[-2], {depth}) &&
           describe(keys_, product.operand(1), leading_of(axes), {depth}, axes.back());
  }

  bool follow_path() {
    FormulaWriter writer;
    int32_t scores = writer.add_operand(path_[0], path_[0]->dtype());
    for (size_t step = 1; step < path_.size(); ++step) {
      const Node& node = *path_[step]->producer();
      if (const auto* softmax = node.as<Softmax>()) {
        const Pieces& along = weights_.axes[softmax->axis];
        if (along.size() != 1) return false;
        position_ = along[0].factor;
      } else if (!node.is<Map>()) {
        if (!follow_view(node)) return false;
      } else if (position_ != no_factor) {
        op_.zero_nan = true;
      } else {
        writer.define(path_[step - 1], scores);
        const size_t known = writer.operands().size();
        scores = writer.write(node.as<Map>()->formula, node.operands());
        if (!writer.fits() || !follow_map(node, writer.operands(), known)) return false;
      }
    }
    if (scores != 0) op_.scores = writer.ending_at(scores);
    return true;
  }

  bool follow_view(const Node& view) {
    FactoredAxes& axes = weights_.axes;
    has_moved_ = others_.size();
    if (const auto* transpose = view.as<Transpose>()) {
      axes = permuted(axes, transpose->permutation);
      return true;
    }
    // A reshape back to the size of the product shows that no mask has widened it after all.
    for (const FactoredAxes& from : {axes, factors_.unwidened(axes)}) {
      Factors attempt = factors_;
      if (std::optional<FactoredAxes> to = attempt.reshaped(from, view.result()->shape())) {
        factors_ = std::move(attempt);
        axes = *std::move(to);
        return true;
      }
    }
    return false;
  }

  // The formula's operands from `first_new` on came with this map.
  bool follow_map(const Node& map, const Values& operands, size_t first_new) {
    // An operand that was read before a view would now be read in another layout.
    for (const Factored& earlier : std::span(others_).first(has_moved_)) {
      if (earlier.value->rank() > 0 && std::ranges::count(map.operands(), earlier.value) > 0) {
        return false;
      }
    }
    const std::optional<FactoredAxes> axes = axes_beside(weights_.axes, map.result()->shape());
    if (!axes) return false;
    weights_.axes = *axes;
    for (Value* operand : std::span(operands).subspan(first_new)) {
      const std::optional<FactoredAxes> own = axes_beside(*axes, operand->shape());
      if (!own) return false;
      others_.push_back({operand, *own, {}});
    }
    return true;
  }

  // The second product must sum over the axis of the softmax, and no other.
  bool describe_values() {
    result_.axes = weights_.axes;
    Pieces& summed = result_.axes.end()[side_ == 0 ? -1 : -2];
    if (summed.size() != 1 || summed[0].factor != position_) return false;
    Value* values = mix_.operand(1 - side_);
    const Pieces position = summed;
    summed = {factors_.add(values->shape().end()[side_ == 0 ? -1 : -2])};
    width_ = summed[0].factor;
    return describe(values_, values, leading_of(weights_.axes), side_ == 0 ? position : summed,
                    side_ == 0 ? summed : position);
  }

  // Moves back to a broadcast that only reshapes, transposes and a widening lie after, if there is
  // one.
  void look_through_repeats(Factored& x) {
    Factors attempt = factors_;
    Factored source = x;
    for (int step = 0; step < max_attention_steps; ++step) {
      if (Value* narrow = match_widening(source.value)) source.value = narrow;
      if (!only_reorders(source.value)) break;
      const Node& view = *source.value->producer();
      source.value = view.operand(0);
      const std::optional<FactoredAxes> axes =
          view.is<Transpose>() ? permuted(source.axes, inverse(view.as<Transpose>()->permutation))
                               : attempt.reshaped(source.axes, source.value->shape());
      if (!axes) return;
      source.axes = *axes;
    }
    if (source.value->made_by<Broadcast>() == nullptr) return;
    factors_ = std::move(attempt);
    x = std::move(source);
  }

  bool find_pieces() {
    std::vector<Factored*> all{&queries_, &keys_, &values_, &weights_, &result_};
    for (Factored& other : others_) all.push_back(&other);
    return std::ranges::all_of(all, [&](Factored* x) {
      const std::optional<Pieces> pieces = factors_.finest(x->axes);
      if (pieces) x->pieces = *pieces;
      return pieces.has_value();
    });
  }

  // The rows are the innermost factor along which neither keys nor values vary.
  bool choose_order() {
    if (!has_factor(keys_.pieces, position_) || has_factor(queries_.pieces, position_))
      return false;
    for (const Piece& piece : weights_.pieces) {
      if (piece.factor != position_) leading_.push_back(piece.factor);
    }
    const auto row = std::find_if(leading_.rbegin(), leading_.rend(), [&](int64_t factor) {
      return !has_factor(keys_.pieces, factor) && !has_factor(values_.pieces, factor);
    });
    if (row != leading_.rend()) {
      row_ = *row;
      std::erase(leading_, row_);
    }
    const auto fits = [&](const Factored& x, int64_t first, int64_t second) {
      const Dims order = order_with(first, second);
      return std::ranges::all_of(x.pieces, [&](const Piece& piece) {
        return std::ranges::count(order, piece.factor) > 0;
      });
    };
    return fits(queries_, row_, depth_) && fits(keys_, depth_, position_) &&
           fits(values_, position_, width_) && fits(result_, row_, width_) &&
           std::ranges::all_of(others_,
                               [&](const Factored& x) { return fits(x, row_, position_); });
  }

  Dims order_with(int64_t row, int64_t column) const {
    Dims order = leading_;
    order.insert(order.end(), {row, column});
    return order;
  }

  // A mask may be what gives the scores their shape, where an extent of the product is 1.
  void widen_to_scores(Builder& builder, Value*& queries, Value*& keys) const {
    Shape query_shape = queries->shape();
    Shape key_shape = keys->shape();
    const Dims order = order_with(row_, position_);
    for (const Piece& piece : weights_.pieces) {
      const size_t axis = std::ranges::find(order, piece.factor) - order.begin();
      if (piece.factor == position_) {
        key_shape[axis] = piece.extent;
      } else if (piece.factor == row_ ||
                 broadcast(query_shape[axis], key_shape[axis]) != piece.extent) {
        query_shape[axis] = piece.extent;
      }
    }
    queries = builder.add(Broadcast{query_shape}, {queries});
    keys = builder.add(Broadcast{key_shape}, {keys});
  }

  static constexpr int64_t no_factor = -1;

  Node& mix_;
  size_t side_;
  Values path_;

  Attention op_;
  Factors factors_;
  Factored queries_, keys_, values_;
  Factored weights_, result_;     // These have no value.
  std::vector<Factored> others_;  // What the formula of the scores reads.
  size_t has_moved_ = 0;          // How many of those came before the latest view.

  Dims leading_;
  int64_t row_ = no_factor;
  int64_t depth_ = no_factor;
  int64_t position_ = no_factor;  // Of a key.
  int64_t width_ = no_factor;     // Of a value.
};

void recognise_attention_ending_in(Node& mix) {
  for (const size_t side : {0, 1}) {
    Values path = find_path(mix.operand(side));
    if (path.empty()) continue;
    AttentionMatch attention(mix, side, std::move(path));
    if (attention.match()) return attention.rewrite();
  }
}

}  // namespace

void recognise_attention(Function& function) {
  walk(function, [](Node& node) {
    if (multiplies_activations(node)) recognise_attention_ending_in(node);
  });
}

}  // namespace ringlet::passes
