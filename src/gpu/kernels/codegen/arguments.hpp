// A kernel's arguments as a struct, which both declares them to the kernel and gives their values.
//
//   struct CopyArguments {
//     argument::Index count;
//     void fields(auto& f) { f("count", count); }
//   };
//
//   argument::declare<CopyArguments>(printer);             The kernel now has p.count.
//   argument::give(launch, CopyArguments{.count = 7});
#pragma once

#include "gpu/kernels/codegen/plan.hpp"
#include "support/error.hpp"

namespace ringlet::gpu::kernels::argument {

struct Index {
  static constexpr std::string_view type = "Index";
  int64_t value;
};

struct Divisor {
  static constexpr std::string_view type = "Divisor";
  int64_t value;
};

struct Flag {
  static constexpr std::string_view type = "int";
  bool value;
};

struct Numbers {
  static constexpr std::string_view type = "Number*";
  Place place;
};

struct Counters {
  static constexpr std::string_view type = "int*";
  Place place;
};

template <class Arguments>
Printer& declare(Printer& printer) {
  const auto declare_one = [&](std::string_view name, const auto& field) {
    printer.add(fmt::format("PARAMETER {} {};", field.type, name));
  };
  Arguments{}.fields(declare_one);
  return printer;
}

template <class Arguments>
Launch& give(Launch& launch, Arguments arguments) {
  const auto give_one = [&](std::string_view name, const auto& field) {
    if constexpr (requires { field.place; }) {
      launch.point(name, field.place);
    } else {
      launch.set(name, field.value);
    }
  };
  arguments.fields(give_one);
  return launch;
}

// For a kernel that reads an operand's first element in place of any that is outside it. An empty
// operand has none, so scratch memory stands in.
inline Place readable(LaunchPlan& plan, const Call& call, size_t operand) {
  return call.operands[operand].size() > 0 ? Place::operand(operand) : plan.scratch(8, 8);
}

}  // namespace ringlet::gpu::kernels::argument
