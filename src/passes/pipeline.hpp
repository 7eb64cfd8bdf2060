// Runs passes on a function, one by one, under the debugging switches. Those can skip a pass, and
// verify or print the IR after each.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/graph.hpp"

namespace ringlet::passes {

class Pipeline {
 public:
  // Says whether a pass runs. It is asked as each pass's turn comes.
  using Filter = std::function<bool(std::string_view pass)>;
  explicit Pipeline(ir::Function& function, Filter filter = {});

  // Calls pass(function, arguments...).
  void run(std::string_view name, const auto& pass, auto&&... arguments) {
    if (!is_wanted(name)) return;
    pass(function_, arguments...);
    inspect_after(name);
  }

 private:
  bool is_wanted(std::string_view name) const;
  void inspect_after(std::string_view name);

  ir::Function& function_;
  Filter filter_;
  std::string last_dump_;
};

}  // namespace ringlet::passes
