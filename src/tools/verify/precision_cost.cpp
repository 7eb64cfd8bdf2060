#include "tools/verify/precision_cost.hpp"

#include <algorithm>
#include <cmath>

#include "tools/describe.hpp"

namespace ringlet::tools {

PrecisionCost::PrecisionCost(const Model& model) : precision_(model.precision()) {
  if (precision_ == "f32") return;
  Options options = model.options();
  options.precision = "f32";
  options.calibration.clear();
  options.ranges.reset();
  options.adaptation = {.callbacks = options.adaptation.callbacks};
  exact_.emplace(model.source(), options);
}

void PrecisionCost::add_run(std::span<const Datum> inputs, std::span<const Datum> outputs) {
  if (!exact_) return;
  const std::vector<Datum> exact = exact_->run(inputs);
  drifts_.resize(exact.size());
  for (size_t i = 0; i < exact.size(); ++i) {
    drifts_[i].name = exact_->outputs()[i].name;
    if (!std::ranges::equal(outputs[i].tensors, exact[i].tensors, {}, &Tensor::shape,
                            &Tensor::shape)) {
      ++drifts_[i].reshaped_runs;
      continue;
    }
    for (size_t item = 0; item < exact[i].tensors.size(); ++item) {
      drifts_[i].add(split_complex(outputs[i].tensors[item]),
                     split_complex(exact[i].tensors[item]));
    }
  }
}

void PrecisionCost::Drift::add(const Tensor& actual, const Tensor& exact) {
  const auto choose = [this](bool is_same) {
    ++choices;
    same_choices += is_same ? 1 : 0;
  };
  if (!is_float(exact.dtype)) {
    const int64_t size = size_of(exact.dtype);
    for (int64_t i = 0; i < exact.size(); ++i) {
      choose(exact.dtype == DType::string
                 ? actual.as<std::string_view>()[i] == exact.as<std::string_view>()[i]
                 : std::memcmp(actual.data + i * size, exact.data + i * size, size) == 0);
    }
    return;
  }
  const std::vector<double> ours = actual.reals();
  const std::vector<double> theirs = exact.reals();
  for (size_t i = 0; i < ours.size(); ++i) {
    if (std::isfinite(theirs[i])) own_squares += theirs[i] * theirs[i];
    if (ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]))) continue;
    const double gap = std::abs(ours[i] - theirs[i]);
    largest = std::max(largest, std::isnan(gap) ? HUGE_VAL : gap);
    error_squares += std::isnan(gap) ? HUGE_VAL : gap * gap;
  }
  const int64_t length = exact.rank() > 0 ? exact.shape.back() : 1;
  const auto argmax = [length](auto row) { return std::max_element(row, row + length) - row; };
  for (int64_t first = 0; length > 1 && first < exact.size(); first += length) {
    choose(argmax(ours.begin() + first) == argmax(theirs.begin() + first));
  }
}

double PrecisionCost::Drift::relative_error() const {
  return error_squares > 0 ? std::sqrt(error_squares / own_squares) : 0;
}

std::vector<std::string> PrecisionCost::lines() const {
  std::vector<std::string> lines;
  for (const Drift& drift : drifts_) {
    std::vector<std::string> facts;
    const bool has_floats = drift.own_squares > 0 || drift.error_squares > 0;
    if (has_floats) {
      facts.push_back(fmt::format("relative error {:.2g}, largest difference {:.3g}",
                                  drift.relative_error(), drift.largest));
    }
    if (drift.choices > 0) {
      facts.push_back(fmt::format("same {} in {} of {}", has_floats ? "argmax" : "value",
                                  drift.same_choices, drift.choices));
    }
    if (drift.reshaped_runs > 0) {
      facts.push_back("another shape in " + counted(drift.reshaped_runs, "run"));
    }
    lines.push_back(fmt::format("{} against f32, output {}: {}", precision_, quote(drift.name),
                                facts.empty() ? "no difference" : join(facts)));
  }
  return lines;
}

Json PrecisionCost::json() const {
  if (!exact_) return {};
  Json outputs = Json::array();
  for (const Drift& drift : drifts_) {
    outputs.push(Json::object({{"name", drift.name},
                               {"relative_error", drift.relative_error()},
                               {"largest_difference", drift.largest},
                               {"choices", drift.choices},
                               {"same_choices", drift.same_choices},
                               {"runs_of_another_shape", drift.reshaped_runs}}));
  }
  return Json::object({{"precision", precision_}, {"outputs", outputs}});
}

}  // namespace ringlet::tools
