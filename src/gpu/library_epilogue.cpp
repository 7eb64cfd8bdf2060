#include "gpu/library_epilogue.hpp"

namespace ringlet::gpu {
namespace {

using ir::ScalarOp;

class EpilogueReader {
 public:
  EpilogueReader(const ir::Node& node, const ir::Formula& formula)
      : code_(formula.code), factors_(node.operand(0)->dtype()), result_(node.result()->dtype()) {}

  std::optional<SimpleEpilogue> read() {
    if (code_.empty() || (result_ != DType::f32 && result_ != factors_)) return {};
    const ir::Instruction* last = &uncast(code_.back(), result_);
    for (const size_t side : {0, 1}) {
      if (last->op != ScalarOp::max || !is_zero(argument(*last, side))) continue;
      last = &argument(*last, 1 - side);
      found_.has_relu = true;
      break;
    }
    return read_terms(*last) && sums_ == 1 ? std::optional(found_) : std::nullopt;
  }

 private:
  const ir::Instruction& argument(const ir::Instruction& user, size_t index) const {
    return code_[user.arguments[index]];
  }

  const ir::Instruction& uncast(const ir::Instruction& value, DType type) const {
    return value.op == ScalarOp::cast && value.dtype == type ? argument(value, 0) : value;
  }

  static bool is_zero(const ir::Instruction& value) {
    return value.op == ScalarOp::constant && value.real == 0;
  }

  // A library adds in f32, and does not first round the sums to the type of the factors.
  bool read_terms(const ir::Instruction& term) {
    if (term.dtype != DType::f32) return false;
    if (term.op == ScalarOp::add)
      return read_terms(argument(term, 0)) && read_terms(argument(term, 1));
    const ir::Instruction& narrow = uncast(term, DType::f32);
    const ir::Instruction& source = uncast(narrow, factors_);
    if (source.op != ScalarOp::operand) return false;
    if (source.integer == 0) return ++sums_ == 1 && (&source == &narrow || result_ == factors_);
    found_.addends.push_back(source.integer + 1);
    return &source == &narrow && source.dtype == result_ && found_.addends.size() <= 2;
  }

  const std::vector<ir::Instruction>& code_;
  DType factors_, result_;
  SimpleEpilogue found_;
  int sums_ = 0;
};

}  // namespace

std::optional<SimpleEpilogue> simple_epilogue(const ir::Node& node, const ir::Formula& formula) {
  return EpilogueReader(node, formula).read();
}

}  // namespace ringlet::gpu
