#include "tools/files/zoo.hpp"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "onnx/proto/proto.hpp"
#include "tools/json.hpp"
#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

namespace fs = std::filesystem;

struct Numbered {
  size_t number;
  std::string name;
  auto operator<=>(const Numbered&) const = default;
};

std::vector<std::string> list_names(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename().string());
  }
  if (error) fail(ErrorKind::invalid_input, "cannot list {}: {}", quote(folder), error.message());
  return names;
}

// The entries called PREFIX, a number and SUFFIX.
std::vector<Numbered> list_numbered(const std::string& folder, std::string_view prefix,
                                    std::string_view suffix) {
  std::vector<Numbered> entries;
  for (const std::string& name : list_names(folder)) {
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
    const std::string digits =
        name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
    if (const auto number = parse_number<size_t>(digits)) entries.push_back({*number, name});
  }
  std::ranges::sort(entries);
  return entries;
}

// The ports in the order of their files' numbers. Inputs with initializers seldom have files.
std::vector<size_t> numbering(const std::vector<Port>& ports, size_t file_count) {
  std::vector<size_t> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  if (file_count < ports.size()) {
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(ports[i].has_default, i); });
  }
  return order;
}

std::pair<std::string, Datum> read_value(const std::string& path, const Port& port) {
  const Bytes bytes = read_file(path, ErrorKind::invalid_input);
  return reading(path, [&] { return onnx::read_datum(bytes, port.type); });
}

}  // namespace

bool is_folder(const std::string& path) { return fs::is_directory(path); }
bool has_model(const std::string& folder) { return fs::exists(path_in(folder, "model.onnx")); }

std::string path_in(const std::string& folder, const std::string& name) {
  return (fs::path(folder) / name).string();
}

std::vector<std::string> list_subfolders(const std::string& folder) {
  std::vector<std::string> names = list_names(folder);
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || !is_folder(path_in(folder, name));
  });
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> list_data_sets(const std::string& folder) {
  std::vector<std::string> names;
  for (Numbered& entry : list_numbered(folder, "test_data_set_", "")) {
    names.push_back(std::move(entry.name));
  }
  return names;
}

Given read_data_set(const std::string& folder, const std::string& stem,
                    const std::vector<Port>& ports) {
  const std::vector<Numbered> files = list_numbered(folder, stem + "_", ".pb");
  const std::vector<size_t> order = numbering(ports, files.size());
  Given values(ports.size());
  for (const auto& [number, file] : files) {
    const std::string path = path_in(folder, file);
    if (number >= ports.size()) {
      fail(ErrorKind::invalid_input, "the model has no {} {} for {}", stem, number, quote(path));
    }
    size_t index = order[number];
    auto [name, value] = read_value(path, ports[index]);
    if (name != ports[index].name) {
      const auto named = std::ranges::find(ports, name, &Port::name);
      if (named != ports.end()) index = named - ports.begin();
    }
    if (values[index]) {
      fail(ErrorKind::invalid_input, "{} is the second file for {} {}", quote(path), stem,
           quote(ports[index].name));
    }
    values[index] = std::move(value);
  }
  return values;
}

Given read_named_outputs(const std::string& folder, const std::vector<Port>& ports) {
  Given values(ports.size());
  for (const Numbered& file : list_numbered(folder, "output_", ".pb")) {
    const Bytes bytes = read_file(path_in(folder, file.name), ErrorKind::invalid_input);
    for (size_t i = 0; i < ports.size(); ++i) {
      try {
        auto [name, value] = onnx::read_datum(bytes, ports[i].type);
        if (name == ports[i].name) values[i] = std::move(value);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is another kind of value.
      }
    }
  }
  return values;
}

Tolerance read_tolerance(const std::string& folder) {
  const std::string path = path_in(folder, "data.json");
  if (!fs::exists(path)) return {};
  const Bytes bytes = read_file(path, ErrorKind::invalid_input);
  return reading(path, [&] {
    const Json json = Json::parse(bytes.view);
    Tolerance tolerance;
    tolerance.rtol = json.number("rtol").value_or(tolerance.rtol);
    tolerance.atol = json.number("atol").value_or(tolerance.atol);
    tolerance.rms = json.number("rms").value_or(tolerance.rms);
    if (std::min({tolerance.rtol, tolerance.atol, tolerance.rms}) < 0) {
      fail(ErrorKind::invalid_input, "a tolerance cannot be negative");
    }
    return tolerance;
  });
}

}  // namespace ringlet::tools
