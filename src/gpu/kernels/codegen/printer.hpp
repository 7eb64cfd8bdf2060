// Assembles a kernel's source from texts, and records the parameters that a launch must give.
//
// A text is C that OpenCL, CUDA and HIP all accept, given the macros in dialects.cpp. Two kinds of
// line are the printer's own:
//
//   PARAMETER Index count, steps[RANK];      Members of `p`, the kernel's Arguments.
//   KERNEL {                                 Opens the kernel.
//
// A parameter is an `Index`, a `Divisor`, an `int`, an `i64` or a pointer. An Index has 32 bits
// unless the launch needs more. A group has THREADS threads, and a kernel finds its place from
// GROUP and THREAD, or from ITEM, which counts threads over all groups. Defining RESIDENT_GROUPS
// limits its registers so that this many groups fit on a multiprocessor. Each parameter that is
// not a pointer passes through HOLD(number), if that is defined.
//
// Comments are dropped, and so are the definitions and helpers that nothing names, so that kernels
// which do the same have the same source and are compiled once.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gpu/launch.hpp"

namespace ringlet::gpu::kernels {

constexpr int64_t group_size = 256;

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t groups_for(int64_t items) { return divide_up(items, group_size); }

struct Parameter {
  enum class Kind : uint8_t { pointer, index, divisor, number };

  std::string name;
  Kind kind;
  int64_t count;  // Of elements, if it is an array, and otherwise 1.
  size_t slot;    // Its first among the launch's pointers, or among its numbers.
};

struct WalkSignature {
  int64_t rank;
  size_t first_parameter;  // The extents, unless the rank is 1, and then each tensor's strides.
  size_t tensor_count;
};

struct Signature {
  KernelRegistry* registry = nullptr;
  const KernelSource* kernel = nullptr;
  std::vector<Parameter> parameters;
  std::map<std::string, WalkSignature, std::less<>> walks;
  size_t pointer_count = 0;
  size_t number_count = 0;
};

// A printed kernel. It is null where no shape that the node can have would use it.
using Routine = std::shared_ptr<const Signature>;

// The same kernel with an Index of 64 bits. Few runs need one, so it is compiled only then.
const KernelSource* with_wide_indices(const Signature& signature);

class Printer {
 public:
  // `name` may have macro parameters.
  Printer& define(std::string_view name, std::string_view text);
  Printer& define(std::string_view name, int64_t number);
  Printer& define(std::string_view name, DType dtype);  // As its stored type.

  // A pointer to elements, and for "x" the macro read_x(at) or write_x(at, value).
  Printer& input(std::string_view name, DType dtype);
  Printer& output(std::string_view name, DType dtype);

  // A way from a row-major position to an offset in each of some tensors. For "Rows" it gives a
  // struct Rows with a member for each, and locate_Rows(p, position). The rank is an upper bound on
  // the axes whose extent is not 1.
  Printer& walk(std::string_view name, int64_t rank, const std::vector<std::string>& tensors);

  Printer& add(std::string_view text);
  // For a kernel that runs too long to gain by a graph, and has no registers to spare for a table.
  Printer& without_table();
  // Code that each kernel starts with, and a member of Arguments that it sets.
  Printer& prologue(std::string_view member, std::string_view text);

  // Adds a last text, which has the KERNEL line. The printer stays as it was, for other kernels.
  Routine print(KernelRegistry& registry, std::string_view name, std::string_view text) const;

 private:
  void declare(std::string_view declaration);
  void declare(std::string_view type, std::string_view name, int64_t count);

  std::map<std::string, std::string, std::less<>> definitions_;
  std::map<std::string, int64_t, std::less<>> numbers_;
  Signature signature_;
  std::string members_;    // Of Arguments.
  std::string unpacking_;  // Fills them.
  std::string prologue_;
  std::string body_;
  bool may_take_table_ = true;
};

}  // namespace ringlet::gpu::kernels
