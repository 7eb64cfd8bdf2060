#include "api/selections.hpp"

#include <algorithm>
#include <mutex>

#include "runtime/skip_steps.hpp"

namespace ringlet {
namespace {

// They share the weights, but each has working memory of its own.
constexpr size_t max_selections = 8;

}  // namespace

Selections::Program Selections::find(const Selection& wanted) {
  const auto recall = [&]() -> Program {
    const auto found = std::ranges::find(recent_, wanted, &std::pair<Selection, Program>::first);
    if (found == recent_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found);
    return found->second;
  };
  if (const std::scoped_lock lock(mutex_); Program known = recall()) return known;

  std::optional<runtime::LinkedProgram> plan = skip_steps(whole_->plan(), wanted);
  Program made = plan ? make_(*std::move(plan)) : whole_;
  const std::scoped_lock lock(mutex_);
  if (Program known = recall()) return known;
  recent_.emplace_front(wanted, made);
  if (recent_.size() > max_selections) recent_.pop_back();
  return made;
}

}  // namespace ringlet
