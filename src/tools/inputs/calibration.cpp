#include "tools/inputs/calibration.hpp"

#include <filesystem>

#include "passes/quantise/ranges.hpp"
#include "tools/files/zoo.hpp"
#include "tools/inputs/inputs.hpp"

namespace ringlet::tools {
namespace {

// Each is what --data takes.
std::vector<std::string> list_samples(const std::string& path) {
  if (!is_folder(path)) return {path};
  std::vector<std::string> samples;
  for (const std::string& name : list_data_sets(path)) samples.push_back(path_in(path, name));
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (entry.path().extension() == ".npz") samples.push_back(entry.path().string());
  }
  return samples.empty() ? std::vector{path} : samples;
}

// Nothing is filled in, since ranges that were measured on noise would be worthless.
std::vector<Datum> read_sample(const Model& model, const std::string& path) {
  std::vector<Datum> inputs;
  for (std::optional<Datum>& input : read_data(model, path)) {
    inputs.push_back(std::move(input).value_or(Datum()));
  }
  return inputs;
}

}  // namespace

bool has_samples(const Options& options) {
  const bool are_samples = options.calibration.ends_with(".npz") || is_folder(options.calibration);
  return are_samples && options.precision == "int8" && options.target == "cpu";
}

Options calibrated(const std::string& model_path, Options options) {
  if (!has_samples(options)) return options;
  const std::string path = options.calibration;
  options.calibration.clear();
  options.ranges = std::make_shared<passes::Ranges>();
  Options measuring = options;
  measuring.precision = "calibrate";
  measuring.cache.clear();
  const Model model = Model::load_file(model_path, measuring);
  for (const std::string& sample : list_samples(path)) {
    const std::vector<Datum> inputs = read_sample(model, sample);
    try {
      model.run(inputs);
    } catch (const Error& error) {
      fail(error.kind(), "cannot calibrate on {}: {}", quote(sample), error.what());
    }
  }
  return options;
}

Model load(const std::string& path, const Options& options, Console& console) {
  const Progress progress(console, "compiling");
  Model model = Model::load_file(path, calibrated(path, options));
  for (const std::string& warning : model.warnings()) console.warn(warning);
  return model;
}

}  // namespace ringlet::tools
