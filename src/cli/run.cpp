// `ringlet run`: runs a model once, and summarises or saves each output.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <map>

#include "cli/report.hpp"
#include "support/element.hpp"
#include "tools/files/npy.hpp"
#include "tools/inputs/calibration.hpp"
#include "tools/inputs/inputs.hpp"

namespace ringlet::cli {
namespace {

constexpr int64_t shown_elements = 8;

// Writes tensors into a folder, under names that are safe and distinct on any file system.
class OutputFolder {
 public:
  OutputFolder(const std::string& path, const Model& model) : path_(path), model_(model) {
    std::error_code error;
    std::filesystem::create_directories(path_, error);
    if (error) fail(ErrorKind::invalid_input, "cannot create {}: {}", quote(path), error.message());
  }

  std::string write(const std::string& name, const Tensor& tensor) {
    std::string file = (path_ / (claim(safe_stem(name)) + ".npy")).string();
    require_spared(model_.files(), file);
    write_file(file, write_npy(tensor));
    return file;
  }

 private:
  static std::string safe_stem(const std::string& name) {
    constexpr size_t longest = 200;  // Leaves room for suffixes within the usual 255 bytes.
    std::string stem = name.empty() ? "_" : name.substr(0, longest);
    for (char& letter : stem) {
      const bool is_safe = std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
                           (&letter != stem.data() && (letter == '.' || letter == '-'));
      if (!is_safe) letter = '_';
    }
    return stem;
  }

  // Some file systems ignore case.
  std::string claim(const std::string& stem) {
    std::string key = stem;
    std::ranges::transform(key, key.begin(), [](unsigned char c) { return std::tolower(c); });
    const int use = ++uses_[key];
    // No safe stem has a tilde, so this name is new too.
    return use == 1 ? stem : fmt::format("{}~{}", stem, use);
  }

  std::filesystem::path path_;
  const Model& model_;
  std::map<std::string, int> uses_;
};

struct Statistics {
  double min = INFINITY;
  double max = -INFINITY;
  double mean = 0;
  int64_t nans = 0;  // The other three leave these out.
};

Statistics measure(const Tensor& tensor) {
  Statistics result;
  const int64_t size = tensor.size();
  for (int64_t i = 0; i < size; ++i) {
    const double value = load_real(tensor.dtype, tensor.data + i * size_of(tensor.dtype));
    if (std::isnan(value)) {
      ++result.nans;
      continue;
    }
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    result.mean += value;
  }
  result.mean = size > result.nans ? result.mean / static_cast<double>(size - result.nans) : NAN;
  return result;
}

Json element_as_json(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::string) return tensor.as<std::string_view>()[index];
  const std::byte* element = tensor.data + index * size_of(tensor.dtype);
  if (is_float(tensor.dtype)) return load_real(tensor.dtype, element);
  const int64_t value = load_integer(tensor.dtype, element);
  if (tensor.dtype == DType::boolean) return value != 0;
  if (tensor.dtype == DType::u64 && value < 0) return describe_element(tensor, index);
  return value;
}

// Collects the report in both of its forms.
class Summary {
 public:
  Summary(const std::string& folder, const Model& model) {
    if (!folder.empty()) folder_.emplace(folder, model);
  }

  void add(const std::string& name, const Datum& value) {
    Json entry = Json::object({{"name", name}});
    if (value.kind == Datum::Kind::tensor) {
      entry.set("kind", "tensor");
      add_tensor(name, value.tensor(), entry);
    } else if (value.kind == Datum::Kind::sequence) {
      entry.set("kind", "sequence");
      entry.set("items", add_sequence(name, value.tensors));
    } else {
      entry.set("kind", "absent");
      rows_.push_back({printable(name), "absent"});
    }
    entries_.push(std::move(entry));
  }

  void show(bool as_json) const {
    if (as_json) {
      print_json(Json::object({{"outputs", entries_}}));
    } else {
      print_table(rows_);
    }
  }

 private:
  Json add_sequence(const std::string& name, const std::vector<Tensor>& tensors) {
    rows_.push_back({printable(name), fmt::format("sequence of {}", tensors.size())});
    Json items = Json::array();
    for (size_t i = 0; i < tensors.size(); ++i) {
      Json item = Json::object();
      add_tensor(fmt::format("{}.{}", name, i), tensors[i], item);
      items.push(std::move(item));
    }
    return items;
  }

  void add_tensor(const std::string& name, const Tensor& tensor, Json& entry) {
    entry.set("dtype", format_as(tensor.dtype));
    entry.set("shape", tensor.shape);
    std::string text = summarise(split_complex(tensor), entry);
    if (folder_) {
      const std::string file = folder_->write(name, tensor);
      entry.set("file", file);
      text = printable(file);
    }
    rows_.push_back({printable(name), describe(tensor), text});
  }

  static std::string summarise(const Tensor& tensor, Json& entry) {
    Json first = Json::array();
    std::vector<std::string> words;
    for (int64_t i = 0; i < std::min(tensor.size(), shown_elements); ++i) {
      first.push(element_as_json(tensor, i));
      words.push_back(describe_element(tensor, i));
    }
    entry.set("first", std::move(first));
    const bool is_whole = tensor.size() <= shown_elements;
    if (tensor.size() == 0 || tensor.dtype == DType::string) {
      return join(words) + (is_whole ? "" : ", ...");
    }
    const auto [min, max, mean, nans] = measure(tensor);
    entry.set("min", min);
    entry.set("max", max);
    entry.set("mean", mean);
    entry.set("nans", nans);
    if (is_whole) return join(words);
    return fmt::format("{}, {}, {}, ...  min {:g}, max {:g}, mean {:g}{}", words[0], words[1],
                       words[2], min, max, mean, nans > 0 ? ", " + counted(nans, "NaN") : "");
  }

  std::optional<OutputFolder> folder_;
  std::vector<std::vector<std::string>> rows_;
  Json entries_ = Json::array();
};

}  // namespace

Status run(const Arguments& arguments) {
  Terminal terminal;
  const Model model = load(arguments.model, arguments.options, terminal);
  const Progress progress(terminal, "running");
  const std::vector<Datum> outputs =
      model.run(gather_inputs(model, arguments.settings.given, terminal));
  Summary summary(arguments.output_folder, model);
  for (size_t i = 0; i < outputs.size(); ++i) summary.add(model.outputs()[i].name, outputs[i]);
  summary.show(arguments.json);
  return Status::success;
}

}  // namespace ringlet::cli
