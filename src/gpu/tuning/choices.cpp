#include "gpu/tuning/choices.hpp"

#include <utility>

namespace ringlet::gpu {
namespace {

thread_local Choosing* current_choosing = nullptr;

}  // namespace

size_t choose(std::string_view choice, DimsView sizes, std::span<const std::string> variants) {
  if (current_choosing == nullptr || variants.size() < 2) return 0;
  return current_choosing->answer(
      {std::string(choice), {sizes.begin(), sizes.end()}, {variants.begin(), variants.end()}});
}

Picks picks_of(std::span<const Choice> choices) {
  Picks picks;
  for (const Choice& choice : choices) picks.push_back(choice.pick(choice.chosen));
  return picks;
}

Choosing::Choosing(std::span<const std::string> picks)
    : picks_(picks), outer_(std::exchange(current_choosing, this)) {}

Choosing::~Choosing() { current_choosing = outer_; }

size_t Choosing::answer(Choice choice) {
  for (size_t i = 0; asked.size() < picks_.size() && i < choice.variants.size(); ++i) {
    if (choice.pick(i) == picks_[asked.size()]) choice.chosen = i;
  }
  return asked.emplace_back(std::move(choice)).chosen;
}

}  // namespace ringlet::gpu
