#include "passes/quantise/ranges.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>
#include <utility>

#include "support/element.hpp"
#include "support/error.hpp"
#include "support/files/checksum.hpp"

namespace ringlet::passes {
namespace {

constexpr std::string_view ranges_heading = "ringlet calibration 1";

// Removes the next word and the blanks around it. It is empty only if the line has no more.
std::string_view take_word(std::string_view& line) {
  constexpr std::string_view blanks = " \t";
  const auto skip_blanks = [&] {
    line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
  };
  skip_blanks();
  const std::string_view word = line.substr(0, line.find_first_of(blanks));
  line.remove_prefix(word.size());
  skip_blanks();
  return word;
}

// With no line ending, and no byte order mark, which joining two files can put on any line.
std::string_view take_line(std::string_view& text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return line;
}

bool is_heading(std::string_view line) {
  for (std::string_view wanted = ranges_heading; !wanted.empty() || !line.empty();) {
    if (take_word(wanted) != take_word(line)) return false;
  }
  return true;
}

bool take_bound(std::string_view& line, float& bound) {
  const std::string_view word = take_word(line);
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
  bool has_heading = false;
  for (int64_t number = 1; !text.empty() || !has_heading; ++number) {
    std::string_view line = take_line(text);
    if (is_heading(line)) {
      has_heading = true;
      continue;
    }
    const std::string key(take_word(line));
    if (!has_heading && (!key.empty() || text.empty())) {
      fail(ErrorKind::invalid_input,
           "{} is no calibration table in UTF-8: it does not start with {}", subject,
           quote(ranges_heading));
    }
    if (key.empty()) continue;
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
