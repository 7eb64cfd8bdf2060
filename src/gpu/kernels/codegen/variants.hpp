// What a planner needs to offer variants to tuning, while an untuned model compiles only defaults.
#pragma once

#include <algorithm>
#include <mutex>

#include "gpu/kernels/codegen/plan.hpp"

namespace ringlet::gpu::kernels {

// A step's routines, each printed when it is first asked for, on any thread. Copies share them.
class Routines {
 public:
  Routine get(const std::string& name, const std::function<Routine()>& print) const {
    const std::scoped_lock lock(shared_->mutex);
    Routine& routine = shared_->by_name[name];
    if (!routine) routine = print();
    return routine;
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::map<std::string, Routine> by_name;
  };
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

// Chooses among values, of which the first is the default. Those with one name count as one.
template <class Value, class Name>
Value choose_among(LaunchPlan& plan, std::string_view choice, DimsView sizes,
                   const std::vector<Value>& values, Name name_of) {
  std::vector<std::string> names;
  std::vector<Value> distinct;
  for (const Value& value : values) {
    std::string name = std::invoke(name_of, value);
    if (std::ranges::count(names, name) > 0) continue;
    names.push_back(std::move(name));
    distinct.push_back(value);
  }
  return distinct[plan.choose(choice, sizes, names)];
}

inline int64_t choose_count(LaunchPlan& plan, std::string_view choice, DimsView sizes,
                            const std::vector<int64_t>& counts) {
  return choose_among(plan, choice, sizes, counts,
                      [](int64_t count) { return std::to_string(count); });
}

}  // namespace ringlet::gpu::kernels
