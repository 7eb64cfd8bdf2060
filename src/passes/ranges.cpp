#include "passes/ranges.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>
#include <utility>

#include "support/checksum.hpp"
#include "support/element.hpp"
#include "support/error.hpp"

namespace ringlet::passes {
namespace {

constexpr std::string_view ranges_heading = "ringlet calibration 1";

// Removes the text up to the first separator, and that too, and returns the former.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

bool take_bound(std::string_view& line, float& bound) {
  const std::string_view word = take_until(line, ' ');
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), bound);
  return error == std::errc() && end == word.data() + word.size() && std::isfinite(bound);
}

std::optional<ChannelRanges> parse_ranges(std::string_view line) {
  ChannelRanges ranges;
  while (!line.empty() || ranges.empty()) {
    auto& [low, high] = ranges.emplace_back();
    if (!take_bound(line, low) || !take_bound(line, high) || low > 0 || high < 0) return {};
  }
  return ranges;
}

}  // namespace

// A sample, rounded so that it seldom matters in which order a batch norm was folded in.
std::string Ranges::key_of(const Tensor& filters) {
  constexpr int64_t sample_size = 64;
  constexpr int64_t prime_stride = 2'147'483'647;  // It meets every position on every axis.
  std::string sample = to_string(filters.shape);
  for (int64_t i = 0; i < sample_size; ++i) {
    int64_t offset = 0;
    int64_t rest = i * prime_stride + i * filters.size() / sample_size;
    for (int axis = filters.rank(); axis-- > 0; rest /= filters.shape[axis]) {
      offset += rest % filters.shape[axis] * filters.strides[axis];
    }
    uint16_t rounded = 0;
    store_real(DType::bf16, &rounded,
               load_real(filters.dtype, filters.data + offset * size_of(filters.dtype)));
    sample += fmt::format(" {}", rounded);
  }
  return fmt::format("{:016x}", hash_of(sample)[0]);
}

void Ranges::widen(const std::string& key, const ChannelRanges& seen) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = ranges_.try_emplace({key, seen.size()}, seen);
  has_changed_ |= is_new;
  for (size_t channel = 0; channel < seen.size(); ++channel) {
    ChannelRange& range = entry->second[channel];
    has_changed_ |= seen[channel].low < range.low || seen[channel].high > range.high;
    range = {std::min(range.low, seen[channel].low), std::max(range.high, seen[channel].high)};
  }
}

std::optional<ChannelRanges> Ranges::find(const std::string& key, int64_t channels) const {
  const std::scoped_lock lock(mutex_);
  const auto found = ranges_.find({key, channels});
  if (found != ranges_.end()) return found->second;
  missed_.insert(key);
  return {};
}

size_t Ranges::miss_count() const {
  const std::scoped_lock lock(mutex_);
  return missed_.size();
}

bool Ranges::take_change() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(has_changed_, false);
}

void Ranges::add_text(std::string_view text, std::string_view subject) {
  if (take_until(text, '\n') != ranges_heading) {
    fail(ErrorKind::invalid_input, "{} is no calibration table: it does not start with {}", subject,
         quote(ranges_heading));
  }
  for (int64_t number = 2; !text.empty(); ++number) {
    std::string_view line = take_until(text, '\n');
    const std::string key(take_until(line, ' '));
    const std::optional<ChannelRanges> ranges = parse_ranges(line);
    if (!ranges) {
      fail(ErrorKind::invalid_input,
           "line {} of {} is not a key and then pairs of finite numbers with zero between them",
           number, subject);
    }
    widen(key, *ranges);
  }
}

std::string Ranges::text() const {
  const std::scoped_lock lock(mutex_);
  std::string text(ranges_heading);
  for (const auto& [key, ranges] : ranges_) {
    text += '\n' + key.first;
    for (const auto [low, high] : ranges) text += fmt::format(" {} {}", low, high);
  }
  return text + '\n';
}

}  // namespace ringlet::passes
