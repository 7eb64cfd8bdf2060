// What calibration learns: the range of each channel that goes into each product.
//
// A product is known by its weights, and not by its name or its place. So its range holds in every
// copy that the importer makes of it, in a deferred part, and in a graph that ONNX
// Runtime has renamed and cut up. It never applies to another model.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/tensor.hpp"
#include "support/threads/fork_safe_mutex.hpp"

namespace ringlet::passes {

struct ChannelRange {  // Finite, and with zero in it.
  float low = 0;
  float high = 0;
};
using ChannelRanges = std::vector<ChannelRange>;

// Any number of threads may use it at once.
class Ranges {
 public:
  // Of a product with these filters_of(), which are not empty.
  static std::string key_of(const Tensor& filters);

  void widen(const std::string& key, const ChannelRanges& seen);
  std::optional<ChannelRanges> find(const std::string& key, int64_t channels) const;
  size_t miss_count() const;  // Of the products that find() has not known.
  bool take_change();         // Whether a range has grown since the last call.

  // docs/precision.md defines the text. `subject` names it in errors.
  void add_text(std::string_view text, std::string_view subject);
  std::string text() const;

 private:
  mutable ForkSafeMutex mutex_;
  std::map<std::pair<std::string, size_t>, ChannelRanges> ranges_;  // By key and channel count.
  mutable std::set<std::string> missed_;
  bool has_changed_ = false;
};

}  // namespace ringlet::passes
