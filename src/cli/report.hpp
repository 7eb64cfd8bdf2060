// What the commands share: loading a model, and putting values into words.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "api/model.hpp"
#include "cli/arguments.hpp"
#include "cli/json.hpp"

namespace ringlet::cli {

Options options_of(const Arguments& arguments);
// Prints the model's warnings.
Model load(const std::string& path, const Options& options);

// Results go to standard output; notes, warnings and errors go to standard error.
void print(std::string_view line);
void print_json(const Json& json);
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");
void note(std::string_view line);
Status report_error(const std::exception& error);

// A name as it is if that is safe on a terminal, and otherwise quoted.
std::string printable(std::string_view name);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string counted(size_t count, std::string_view noun);  // "1 run", "2 runs"
std::string describe(const Tensor& tensor);                // "float32[1, 3]"
std::string describe_seconds(double seconds);              // "81.2 us"
// `index` counts elements of a dense tensor.
std::string describe_element(const Tensor& tensor, int64_t index);

// A dense complex tensor as a real one with a last axis of 2. Any other is left as it is.
Tensor split_complex(Tensor tensor);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// By --runs, or else by --seconds.
double share_of_runs_done(size_t runs, const Stopwatch& watch, const Arguments& arguments);

}  // namespace ringlet::cli
