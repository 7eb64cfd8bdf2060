// The compiled part of a .ringlet file. It spares a build like the one that wrote it the work of
// compiling, and any other build ignores it. So nothing here need stay the same between releases.
#pragma once

#include <optional>

#include "api/model.hpp"
#include "api/saved/container.hpp"
#include "ir/graph.hpp"

namespace ringlet {

// What a model shows its callers.
struct Description {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<std::string> warnings;
  Dims placeholder_flags;  // From onnx::flag_placeholders(), or empty if it added no output.
};

struct Compiled {
  Description description;
  std::unique_ptr<ir::Function> function;  // Optimised.
};

// Appends sections. A constant that lies within one that is already there is not stored again.
void add_compiled(std::vector<Section>& sections, const std::string& key, const Compiled& compiled,
                  ThreadPool& threads);

// Nothing, unless the file has a part with this key, which is trusted or has this user's seal.
// Large constants stay where they lie.
std::optional<Compiled> read_compiled(const Container& file, std::string_view key, bool is_trusted,
                                      ThreadPool& threads);

}  // namespace ringlet
