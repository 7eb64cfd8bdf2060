#include "api/precision.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "cpu/isa.hpp"
#include "gpu/device_name.hpp"

namespace ringlet {
namespace {

using lower::Precision;

std::string_view precision_name(Precision precision) {
  constexpr std::array names{"f32", "tf32", "bf16", "f16", "int8", "int4", "calibrate"};
  return names.at(static_cast<size_t>(precision));
}

// The target's name, less any device's number.
std::string_view kind_of_target(const std::string& target) {
  if (target == "cpu" || target == "reference") return target;
  if (const auto device = gpu::parse_device_name(target)) return name_of(device->dialect);
  fail(ErrorKind::unsupported,
       "there is no target {}; the targets are cpu, reference, cuda, hip and opencl",
       quote(target));
}

std::vector<Precision> precisions_of(std::string_view kind) {
  using enum Precision;
  if (kind == "reference") return {f32};
  if (kind == "cpu") return {f32, bf16, f16, int8, int4, calibrate};
  if (kind == "cuda") return {f32, tf32, f16, bf16};
  return {f32, f16, bf16};
}

std::optional<Precision> find_precision(std::string_view kind, std::string_view name) {
  for (const Precision precision : precisions_of(kind)) {
    if (precision_name(precision) == name) return precision;
  }
  return {};
}

Precision require_precision(std::string_view kind, std::string_view name) {
  if (const std::optional<Precision> found = find_precision(kind, name)) return *found;
  std::vector<Precision> listed = precisions_of(kind);
  std::erase(listed, Precision::calibrate);  // It is a way to prepare for int8.
  std::string list = listed.size() == 1 ? "only " : "";
  for (const Precision precision : listed) {
    if (precision != listed.front()) list += precision == listed.back() ? " and " : ", ";
    list += precision_name(precision);
  }
  fail(ErrorKind::unsupported, "the {} target has no precision {}; it has {}", kind, quote(name),
       list);
}

void read_table(const std::string& path, passes::Ranges& ranges) {
  ranges.add_text(read_file(path, ErrorKind::invalid_input).view, quote(path));
}

// An application's models and processes may share a table. Each keeps the others' lines.
void update_table(const std::string& path, const passes::Ranges& ranges) {
  update_file(path, [&](std::string_view table) {
    passes::Ranges all;
    if (!table.empty()) all.add_text(table, quote(path));
    all.add_text(ranges.text(), "the ranges");
    return all.text();
  });
}

}  // namespace

PrecisionChoice::PrecisionChoice(const Options& options)
    : name_(options.precision.empty() ? "f32" : options.precision),
      value_(require_precision(kind_of_target(options.target), name_)),
      is_on_cpu_(options.target == "cpu"),
      is_given_(!options.precision.empty()),
      table_(options.calibration),
      ranges_(options.ranges) {
  if (!table_.empty() && value_ != Precision::int8 && value_ != Precision::calibrate) {
    fail(ErrorKind::invalid_input, "calibration is for precision int8, but the precision is {}",
         quote(name_));
  }
  if (!table_.empty() && is_on_cpu_) {
    ranges_ = std::make_shared<passes::Ranges>();
    if (value_ == Precision::calibrate) {
      table_ = std::filesystem::absolute(table_).string();
      update_table(table_, *ranges_);  // A path that will not do is better refused now.
    } else {
      read_table(table_, *ranges_);
    }
  }
  choose_target();
}

void PrecisionChoice::adopt(const Container& file, ThreadPool& threads) {
  const std::vector<size_t> numbers = file.find(tag::precision);
  if (!is_on_cpu_ || numbers.empty()) return;
  file.check(numbers, threads);
  const std::string_view text = file.sections()[numbers.front()].content.view;
  const std::string_view saved = text.substr(0, text.find('\n'));
  // A later release's precision leaves float32.
  if (const auto known = find_precision("cpu", saved); known && !is_given_) {
    name_ = saved;
    value_ = *known;
  }
  if (value_ == Precision::int8 && !ranges_ && saved.size() < text.size()) {
    ranges_ = std::make_shared<passes::Ranges>();
    ranges_->add_text(text.substr(saved.size() + 1), file.subject());
  }
  choose_target();
}

void PrecisionChoice::add_section(std::vector<Section>& sections) const {
  if (!is_on_cpu_ || value_ == Precision::f32 || value_ == Precision::calibrate) return;
  sections.push_back(
      {tag::precision,
       Bytes::of(value_ == Precision::int8 ? name_ + "\n" + ranges_->text() : name_)});
}

void PrecisionChoice::choose_target() {
  const bool needs_ranges = value_ == Precision::int8 || value_ == Precision::calibrate;
  target_.reset();
  if (ranges_ || !needs_ranges) target_.emplace(value_, ranges_);
}

const lower::Target& PrecisionChoice::cpu_target() const {
  if (target_) return *target_;
  fail(ErrorKind::invalid_input, "precision {} needs the calibration option: {}", name_,
       value_ == Precision::calibrate ? "the file to write a table to"
                                      : "sample inputs, or a table that precision calibrate wrote");
}

std::string PrecisionChoice::key() const {
  if (is_on_cpu_ && value_ == Precision::bf16 && cpu::has_bfloat16_dots()) return "bf16+dots";
  if (value_ != Precision::int8 || !ranges_) return name_;
  const auto [low, high] = hash_of(ranges_->text());
  return fmt::format("int8+{:016x}{:016x}", high, low);
}

std::optional<std::string> PrecisionChoice::warning() const {
  const size_t count = value_ == Precision::int8 && ranges_ ? ranges_->miss_count() : 0;
  if (count == 0) return {};
  return fmt::format("calibration never reached {} of the model's products, so {} in float32",
                     count, count == 1 ? "it stays" : "they stay");
}

void PrecisionChoice::record() const {
  if (value_ != Precision::calibrate || table_.empty()) return;
  if (ranges_->take_change()) update_table(table_, *ranges_);
}

}  // namespace ringlet
