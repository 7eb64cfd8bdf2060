#include "cli/report.hpp"

#include <algorithm>
#include <cstdio>
#include <new>
#include <system_error>

#include "cli/calibration.hpp"
#include "cli/progress.hpp"
#include "support/element.hpp"

namespace ringlet::cli {
namespace {

void write_line(std::FILE* stream, std::string_view line) {
  without_progress([&] {
    std::fwrite(line.data(), 1, line.size(), stream);
    if (!line.ends_with('\n')) std::fputc('\n', stream);
    std::fflush(stream);
  });
}

Status status_of(const std::exception& error) {
  if (const auto* ours = dynamic_cast<const Error*>(&error)) {
    return ours->kind() == ErrorKind::internal ? Status::fault : Status::refused;
  }
  if (dynamic_cast<const UsageError*>(&error) != nullptr) return Status::bad_usage;
  const bool is_from_system = dynamic_cast<const std::system_error*>(&error) != nullptr ||
                              dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return is_from_system ? Status::refused : Status::fault;
}

}  // namespace

Options options_of(const Arguments& arguments) {
  return {.target = arguments.target,
          .threads = arguments.threads,
          .precision = arguments.precision,
          .calibration = arguments.calibration,
          .strict = arguments.strict,
          .cache = arguments.cache,
          .memory_limit = arguments.memory_limit,
          .timeout = arguments.timeout,
          .recompile = arguments.recompile};
}

Model load(const std::string& path, const Options& options) {
  const Progress progress("compiling");
  Model model = Model::load_file(path, calibrated(path, options));
  for (const std::string& warning : model.warnings()) note("warning: " + warning);
  return model;
}

void print(std::string_view line) { write_line(stdout, line); }
void print_json(const Json& json) { write_line(stdout, json.dump()); }
void note(std::string_view line) { write_line(stderr, line); }

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  constexpr size_t widest_column = 60;  // One very long name should not push every row aside.
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(row[i].size(), widths[i], widest_column);
    }
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
    print(line);
  }
}

Status report_error(const std::exception& error) {
  const Status status = status_of(error);
  note(fmt::format("{}: {}", status == Status::fault ? "internal error" : "error", error.what()));
  return status;
}

std::string printable(std::string_view name) {
  std::string quoted = quote(name);
  const bool is_plain = !name.empty() && quoted.size() == name.size() + 2;
  return is_plain ? std::string(name) : quoted;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += separator;
    text += items[i];
  }
  return text;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{}{}", tensor.dtype, to_string(tensor.shape));
}

std::string describe_seconds(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.4g} us", seconds * 1e6);
  if (seconds < 1) return fmt::format("{:.4g} ms", seconds * 1e3);
  return fmt::format("{:.4g} s", seconds);
}

std::string describe_element(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype;
  const std::byte* element = tensor.data + index * size_of(dtype);
  if (dtype == DType::string) return quote(tensor.as<std::string_view>()[index]);
  if (dtype == DType::f64) return fmt::format("{}", load_real(dtype, element));
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(load_real(dtype, element)));
  const int64_t value = load_integer(dtype, element);
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  if (dtype == DType::u64) return fmt::format("{}", static_cast<uint64_t>(value));
  return fmt::format("{}", value);
}

double share_of_runs_done(size_t runs, const Stopwatch& watch, const Arguments& arguments) {
  if (arguments.runs) return static_cast<double>(runs) / *arguments.runs;
  return arguments.seconds > 0 ? watch.seconds() / arguments.seconds : 1;
}

Tensor split_complex(Tensor tensor) {
  if (tensor.dtype != DType::c64 && tensor.dtype != DType::c128) return tensor;
  tensor.dtype = tensor.dtype == DType::c64 ? DType::f32 : DType::f64;
  tensor.shape.push_back(2);
  tensor.strides = dense_strides(tensor.shape);
  return tensor;
}

}  // namespace ringlet::cli
