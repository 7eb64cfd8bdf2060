// Runs a model again and again, with some outputs fed back as the next run's inputs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/fed_state.hpp"
#include "api/model.hpp"

namespace ringlet {

// For one thread at a time. A copy is a fork: it goes on from the same state, independently.
class Stream {
 public:
  struct Link {
    size_t output, input;
  };

  // Each pair names an output and the input that it feeds. A `*` in the first matches any text, and
  // stands for that text in the second. `initial` is empty, or has a value for each of the model's
  // inputs, absent unless it is fed back. Those values are copied.
  Stream(Model model, const std::vector<std::pair<std::string, std::string>>& output_to_input,
         std::span<const Datum> initial = {});
  Stream(const Stream& other);
  Stream(Stream&&) = default;
  Stream& operator=(const Stream& other);
  Stream& operator=(Stream&&) = default;
  ~Stream() = default;

  const Model& model() const { return model_; }
  const std::vector<Link>& links() const { return links_; }

  // As Model::run, but a fed-back input may be left out, and a fed-back output is given as absent.
  // A merged decoder's placeholder leaves its input unchanged. A run that fails leaves them all so.
  std::vector<Datum> run(std::span<const Datum> inputs, const RunControl& control = {},
                         Selection wanted = {});

  // A copy of what a fed-back input will be in the next run.
  Datum state(size_t input) const;
  void set_state(size_t input, const Datum& value);  // Copies it. reset() forgets it.
  void reset();

  // Takes back the last `count` positions that runs wrote to the KV caches. It copies nothing.
  void rewind(int64_t count);
  // Makes sequence i of each state, on its first axis, what sequence rows[i] was. The sequences of
  // `other` are numbered after this stream's.
  void select(DimsView rows, const Stream* other = nullptr);

 private:
  void add_links(const std::string& pattern, const std::string& replacement);
  void require_all_inputs(std::span<const Datum> values) const;
  void require_fed_back(size_t input) const;
  const Tensor& sequences_of(size_t input) const;
  Tensor joining_sequences(size_t input, const Stream& other) const;
  void forget_writes(size_t replaced_input);

  Model model_;
  std::vector<Link> links_;
  // Each by input:
  std::vector<Datum> initial_;
  std::vector<FedState> states_;
  std::optional<size_t> last_replaced_;  // The input that rewind() cannot go back past.
};

}  // namespace ringlet
