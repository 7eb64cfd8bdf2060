#include "api/precision.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>

#include "cpu/isa.hpp"
#include "cpu/precision/precision.hpp"
#include "cpu/target.hpp"

namespace ringlet {
namespace {

constexpr std::string_view calibrating = "calibrate";
constexpr auto cpu_precisions =
    std::to_array<std::string_view>({"f32", "bf16", "f16", "int8", "int4", calibrating});

void read_table(const std::string& path, passes::Ranges& ranges) {
  ranges.add_text(map_file(path, ErrorKind::invalid_input).view, quote(path));
}

// An application's models, and the parts of one, may share a table. Each keeps the others' lines.
void update_table(const std::string& path, const passes::Ranges& ranges) {
  static ForkSafeMutex mutex;
  const std::scoped_lock lock(mutex);
  passes::Ranges all;
  if (std::error_code unused; std::filesystem::exists(path, unused)) read_table(path, all);
  all.add_text(ranges.text(), "the ranges");
  write_file(path, all.text());
}

}  // namespace

Precision::Precision(const Options& options)
    : name_(options.precision.empty() ? "f32" : options.precision),
      is_on_cpu_(options.target == "cpu"),
      is_given_(!options.precision.empty()),
      table_(options.calibration),
      ranges_(options.ranges) {
  if (options.target == "reference" && name_ != "f32") {
    fail(ErrorKind::unsupported, "the reference target has no precision {}; it has only f32",
         quote(name_));
  }
  if (is_on_cpu_ && std::ranges::count(cpu_precisions, name_) == 0) {
    fail(ErrorKind::unsupported,
         "the cpu target has no precision {}; it has f32, bf16, f16, int8 and int4", quote(name_));
  }
  if (!table_.empty() && name_ != "int8" && name_ != calibrating) {
    fail(ErrorKind::invalid_input, "calibration is for precision int8, but the precision is {}",
         quote(name_));
  }
  if (!table_.empty() && is_on_cpu_) {
    ranges_ = std::make_shared<passes::Ranges>();
    if (name_ == calibrating) {
      table_ = std::filesystem::absolute(table_).string();
      update_table(table_, *ranges_);  // A path that will not do is better refused now.
    } else {
      read_table(table_, *ranges_);
    }
  }
  choose_target();
}

void Precision::adopt(const Container& file, ThreadPool& threads) {
  const std::vector<size_t> numbers = file.find(tag::precision);
  if (!is_on_cpu_ || numbers.empty()) return;
  file.check(numbers, threads);
  const std::string_view text = file.sections()[numbers.front()].content.view;
  const std::string_view saved = text.substr(0, text.find('\n'));
  // A later release's precision leaves float32.
  if (!is_given_ && std::ranges::count(cpu_precisions, saved) > 0) name_ = saved;
  if (name_ == "int8" && !ranges_ && saved.size() < text.size()) {
    ranges_ = std::make_shared<passes::Ranges>();
    ranges_->add_text(text.substr(saved.size() + 1), file.subject());
  }
  choose_target();
}

void Precision::add_section(std::vector<Section>& sections) const {
  if (!is_on_cpu_ || name_ == "f32" || name_ == calibrating) return;
  sections.push_back(
      {tag::precision, Bytes::of(name_ == "int8" ? name_ + "\n" + ranges_->text() : name_)});
}

void Precision::choose_target() {
  if (name_ == "f32") {
    target_ = cpu::target();
  } else if (name_ == "bf16" || name_ == "f16") {
    target_ = cpu::half_target(name_ == "f16" ? DType::f16 : DType::bf16);
  } else if (name_ == "int4") {
    target_ = cpu::int4_target();
  } else if (!ranges_) {
    target_.reset();
  } else {
    target_ = name_ == calibrating ? cpu::calibrating_target(ranges_) : cpu::int8_target(ranges_);
  }
}

const runtime::Target& Precision::cpu_target() const {
  if (target_) return *target_;
  fail(ErrorKind::invalid_input, "precision {} needs the calibration option: {}", name_,
       name_ == calibrating ? "the file to write a table to"
                            : "sample inputs, or a table that precision calibrate wrote");
}

std::string Precision::key() const {
  if (is_on_cpu_ && name_ == "bf16" && cpu::has_bfloat16_dots()) return "bf16+dots";
  if (name_ != "int8" || !ranges_) return name_;
  const auto [low, high] = hash_of(ranges_->text());
  return fmt::format("int8+{:016x}{:016x}", high, low);
}

std::optional<std::string> Precision::warning() const {
  const size_t count = name_ == "int8" && ranges_ ? ranges_->miss_count() : 0;
  if (count == 0) return {};
  return fmt::format("calibration never reached {} of the model's products, so {} in float32",
                     count, count == 1 ? "it stays" : "they stay");
}

runtime::DeferredRunner Precision::with_recording(runtime::DeferredRunner run) const {
  if (name_ != calibrating || table_.empty()) return run;
  return [this, run = std::move(run)](auto inputs, auto& control) {
    std::vector<Datum> outputs = run(inputs, control);
    if (ranges_->take_change()) update_table(table_, *ranges_);
    return outputs;
  };
}

}  // namespace ringlet
