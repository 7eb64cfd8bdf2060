// Recognises a text decoder by the names that exporters give its ports, and makes the inputs of a
// step fit each other: the tokens, their positions, the mask and the caches.
#pragma once

#include <set>

#include "tools/inputs/fill.hpp"
#include "tools/json.hpp"

namespace ringlet::tools {

class Decoder {
 public:
  // Nothing, unless the model reads tokens and has a `present` output for some `past` input.
  static std::optional<Decoder> find(const Model& model);

  // Each output's name, with that of the input that it feeds.
  const std::vector<std::pair<std::string, std::string>>& links() const { return links_; }
  bool is_state(size_t input) const { return states_.contains(input); }

  // Adds what makes one run coherent, and changes nothing that was asked for.
  void complete(std::vector<Request>& requests, Symbols& symbols) const;

  struct Step {
    int64_t batch = 1, past = 0, tokens = 1;
  };
  Step step_of(const std::vector<Request>& requests, const Symbols& symbols) const;
  // Each gives a value for every input: absent unless it is a state, or depends on the step.
  std::vector<Datum> first_states(int64_t batch, Symbols symbols) const;
  std::vector<Datum> inputs_of(Step step) const;

  Json describe() const;  // As ringlet_find_decoder() reports it.

 private:
  explicit Decoder(Model model) : model_(std::move(model)) {}
  void find_state_extents();
  std::optional<Tensor> input_of(const Port& port, Step step) const;

  Model model_;
  size_t tokens_ = 0;
  std::vector<std::pair<std::string, std::string>> links_;
  std::set<size_t> states_;
  Symbols state_extents_;  // Head widths and windows, which a file may leave to its configuration.
};

}  // namespace ringlet::tools
