// What `bench` and `profile` repeat: a run on the same inputs, or a decoder's step on a stream.
#pragma once

#include "api/stream.hpp"
#include "tools/inputs/decoder.hpp"
#include "tools/settings.hpp"

namespace ringlet::tools {

class Workload {
 public:
  // With a depth among the settings, it reads a prompt of that many tokens.
  Workload(Model model, const Settings& settings, Console& console);

  const Model& model() const { return model_; }
  std::string conditions() const;  // "cpu, 2 threads, a step after 1,500 tokens"
  // Of reading the prompt. Zero if there was none.
  double prompt_seconds() const { return prompt_seconds_; }

  double run(const RunControl& control);  // Gives the seconds that it took.
  void restart();                         // Takes a stream back to the end of its prompt.

 private:
  void start_stream(const Settings& settings, Console& console);
  double step(int64_t tokens, const RunControl& control);

  Model model_;
  std::vector<Datum> inputs_;

  std::optional<Decoder> decoder_;
  std::optional<Stream> stream_, after_prompt_;
  int64_t batch_ = 1, depth_ = 0, position_ = 0;
  double prompt_seconds_ = 0;
};

}  // namespace ringlet::tools
