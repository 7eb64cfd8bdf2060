// How a kernel leaves a guess open, for tuning to settle on the user's device.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "support/tensor.hpp"

namespace ringlet::gpu {

// For a kernel's prepare half, whether or not it has a LaunchPlan. `variants` are those that are
// valid for the present shapes, with the default first, and `sizes` are the extents that their
// speeds depend on. Gives an index, which is 0 unless tuning has chosen or is trying another.
//
// What is asked later may depend on what was given. Each variant must compute the same results,
// but for rounding, and one that is not the default adds its routines only once it is given.
size_t choose(std::string_view choice, DimsView sizes, std::span<const std::string> variants);

struct Choice {
  std::string name;
  Dims sizes;
  std::vector<std::string> variants;
  size_t chosen = 0;

  std::string pick(size_t index) const { return name + "=" + variants[index]; }
};

// One answer for each of a step's choices, in the order that they are asked: {"tile=64x64", ...}.
using Picks = std::vector<std::string>;
Picks picks_of(std::span<const Choice> choices);

// While one lives, it answers this thread's choices. Any that it has no pick for gets its default.
class Choosing {
 public:
  explicit Choosing(std::span<const std::string> picks);
  Choosing(const Choosing&) = delete;
  Choosing& operator=(const Choosing&) = delete;
  ~Choosing();

  size_t answer(Choice choice);
  std::vector<Choice> asked;  // Those that had several variants.

 private:
  std::span<const std::string> picks_;
  Choosing* outer_;
};

}  // namespace ringlet::gpu
