// Checks every model in a folder against its stored outputs, for a sanitizer to watch.
//
//   run_cases THREADS FOLDER
//
// With one thread it tries each target, a saved model, and the invalid models. With more, they all
// share each model, and some of their runs are cancelled.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <thread>

#include "api/model.hpp"
#include "onnx/proto/proto.hpp"

namespace ringlet {
namespace {

namespace fs = std::filesystem;

constexpr double relative_tolerance = 1e-4, absolute_tolerance = 1e-5;
constexpr int rounds = 3;

struct DataSet {
  std::vector<Datum> inputs, outputs;
};

std::vector<Datum> read_values(const fs::path& stem, const std::vector<Port>& ports) {
  std::vector<Datum> values;
  for (const Port& port : ports) {
    const std::string path = fmt::format("{}_{}.pb", stem.string(), values.size());
    values.push_back(onnx::read_datum(map_file(path, ErrorKind::invalid_input), port.type).second);
  }
  return values;
}

std::vector<DataSet> read_data_sets(const fs::path& folder, const Model& model) {
  std::vector<DataSet> sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.is_directory()) continue;
    sets.push_back({read_values(entry.path() / "input", model.inputs()),
                    read_values(entry.path() / "output", model.outputs())});
  }
  if (sets.empty()) fail(ErrorKind::invalid_input, "there is no data set");
  return sets;
}

bool is_close(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) return false;
  if (!is_float(actual.dtype)) return actual.integers() == expected.integers();
  return std::ranges::equal(actual.reals(), expected.reals(), [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::abs(a - b) <= absolute_tolerance + relative_tolerance * std::abs(b);
  });
}

bool matches(const Model& model, const DataSet& set, const RunControl& control = {}) {
  return std::ranges::equal(model.run(set.inputs, control), set.outputs, [](auto& a, auto& b) {
    return a.kind == b.kind && std::ranges::equal(a.tensors, b.tensors, is_close);
  });
}

bool passes_alone(const fs::path& folder) {
  const Model compiled = Model::load_file(folder / "model.onnx", {.threads = 2});
  const std::array models{
      compiled, Model::load_file(folder / "model.onnx", {.target = "reference"}),
      Model::load_bytes(Bytes::of(compiled.serialise()), {.threads = 1, .memory_limit = 1 << 26})};
  bool passes = true;
  for (const DataSet& set : read_data_sets(folder, compiled)) {
    for (const Model& model : models) passes &= matches(model, set);
  }
  return passes;
}

bool passes_shared(const fs::path& folder, int threads, bool is_limited) {
  const Model model = Model::load_file(folder / "model.onnx",
                                       {.threads = 3, .memory_limit = is_limited ? 1 << 26 : 0});
  const std::vector<DataSet> sets = read_data_sets(folder, model);
  std::atomic<bool> passes = true;
  std::atomic<bool> cancel = false;
  const auto work = [&](size_t number) {
    for (size_t round = 0; round < rounds; ++round) {
      // A relaxed store, so as to order nothing that the runs should order for themselves.
      if (number == 0) cancel.store(round == 1, std::memory_order_relaxed);
      try {
        const RunControl control{.cancel = number % 2 == 0 ? &cancel : nullptr};
        if (!matches(model, sets[(number + round) % sets.size()], control)) passes = false;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::cancelled) passes = false;
      }
    }
  };
  std::vector<std::jthread> workers;
  while (std::ssize(workers) < threads) workers.emplace_back(work, workers.size());
  workers.clear();
  return passes;
}

bool is_refused(const fs::path& folder) {
  try {
    Model::load_file(folder / "model.onnx", {});
    return false;
  } catch (const Error& error) {
    return error.kind() != ErrorKind::internal;
  }
}

int run_cases(int threads, const fs::path& root) {
  int count = 0;
  int failures = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    const fs::path& folder = entry.path();
    if (!fs::exists(folder / "model.onnx")) continue;
    ++count;
    const bool passes = fs::exists(folder / "mentions.txt") ? is_refused(folder)
                        : threads == 1 ? passes_alone(folder)
                                       : passes_shared(folder, threads, count % 2 == 0);
    if (passes) continue;
    fmt::print("{} failed\n", folder.string());
    ++failures;
  }
  fmt::print("{} of {} models passed\n", count - failures, count);
  return count > 0 && failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace ringlet

int main(int count, char** words) {
  if (count == 3) return ringlet::run_cases(std::stoi(words[1]), words[2]);
  fmt::print(stderr, "usage: run_cases THREADS FOLDER\n");
  return 2;
}
