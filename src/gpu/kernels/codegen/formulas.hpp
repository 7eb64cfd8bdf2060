// Prints scalar code, to the letter of reference/scalar.cpp.
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "ir/graph.hpp"

namespace ringlet::gpu::kernels {

// C expressions on values, which are not yet rounded or wrapped to the type.
std::string applied(ir::ScalarOp op, DType dtype, std::string_view a, std::string_view b = {});
std::string combined(ir::Combine combine, DType dtype, std::string_view a, std::string_view b);
std::string identity_of(ir::Combine combine, DType dtype);

// Whether the printed formula has an f64 in it.
bool computes_in_f64(const ir::Formula& formula);

// Declares v0, v1 and so on, each the stored form of an instruction's result. `given` has the
// expression for an operand, and may have one for a constant. For any other it gives nothing.
std::string statements_of(const ir::Formula& formula,
                          const std::function<std::string(size_t instruction)>& given);

// The formula that gives its operand 0.
ir::Formula identity_formula(DType dtype);

// A formula of a node, and the operands that it reads. It is printed as
//
//   formula(p, [given,] one offset struct for each walk)
//
// which gives an element as it is stored. An operand's offset is the sum of the walks'.
class Terms {
 public:
  // The formula's operand i is the node's operand i.
  Terms(ir::Formula formula, const ir::Node& node);
  // The kernel gives operand 0, of this type, and operand i is the node's operand i + `skipped`.
  // An empty formula gives operand 0.
  Terms(const ir::Formula& formula, const ir::Node& node, DType given, int64_t skipped);

  DType dtype() const { return formula_.dtype(); }
  bool has_tensors() const;  // Other than of one element, which need no offsets.

  // Each appends to the kernel's own tensors those of the formula.
  std::vector<std::string> tensors(std::vector<std::string> own) const;
  Space space(const Call& call, DimsView shape, std::vector<Dims> own) const;

  // Follows the printing of the walks.
  using Walks = std::initializer_list<std::string_view>;
  void print(Printer& printer, Walks walks) const;
  // For a kernel that asks memory for several elements' operands before it uses any. This prints
  // read_terms(p, offsets...), which gives Reads, and formula(p, [given,] reads).
  void print_apart(Printer& printer, Walks walks) const;
  void bind(Launch& launch) const;

 private:
  struct Read {
    std::string name;
    size_t operand;  // Of the node.
    bool is_scalar;
  };

  void gather(const ir::Node& node, int64_t skipped);
  std::string element(Printer& printer, size_t instruction, Walks walks) const;
  void print_formula(Printer& printer, std::string_view parameters,
                     const std::function<std::string(size_t instruction)>& read) const;

  ir::Formula formula_;
  DType given_ = DType::undefined;
  std::map<size_t, Read> reads_;         // By instruction.
  std::map<size_t, int64_t> constants_;  // By instruction, the bits of those that are parameters.
};

}  // namespace ringlet::gpu::kernels
