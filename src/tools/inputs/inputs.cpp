#include "tools/inputs/inputs.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/proto/proto.hpp"
#include "support/element.hpp"
#include "tools/describe.hpp"
#include "tools/files/npy.hpp"
#include "tools/files/zip.hpp"
#include "tools/files/zoo.hpp"
#include "tools/inputs/decoder.hpp"
#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

bool is_sequence(const Port& port) { return port.type.kind == onnx::DeclaredType::Kind::sequence; }

// Splits NAME=VALUE. Either may hold an equals sign, so the model's own names decide where.
std::pair<size_t, std::string> split_at_input(const Model& model, std::string_view flag,
                                              const std::string& text) {
  size_t equals = text.find('=');
  if (equals == std::string::npos) {
    throw UsageError(fmt::format("{} takes NAME=..., not {}", flag, quote(text)));
  }
  for (const Port& port : model.inputs()) {
    if (text.starts_with(port.name + "=")) equals = std::max(equals, port.name.size());
  }
  return {model.input_index(text.substr(0, equals)), text.substr(equals + 1)};
}

Given read_npz(const Model& model, const std::string& path) {
  const Bytes archive = read_file(path, ErrorKind::invalid_input);
  return reading(path, [&] {
    Given given(model.inputs().size());
    for (const auto& [file, bytes] : read_zip(archive)) {
      const size_t index = model.input_index(file.substr(0, file.rfind(".npy")));
      given[index] = Datum::of(read_npy(bytes, model.inputs()[index].type.dtype));
    }
    return given;
  });
}

Datum read_input_file(const Port& port, const std::string& path) {
  const Bytes bytes = read_file(path, ErrorKind::invalid_input);
  return reading(path, [&] {
    if (path.ends_with(".pb")) return onnx::read_datum(bytes, port.type).second;
    Tensor tensor = read_npy(bytes, port.type.dtype);
    return is_sequence(port) ? Datum::sequence({std::move(tensor)}) : Datum::of(std::move(tensor));
  });
}

// Nothing, unless the text is a value that the type can hold.
std::optional<Tensor> parse_element(DType dtype, std::string_view text) {
  if (dtype == DType::string) return Tensor::of_strings({}, {std::string(text)});
  if (is_float(dtype)) {
    const auto real = parse_number<double>(text);
    if (!real || (std::isfinite(*real) && std::abs(*real) > highest(dtype))) return std::nullopt;
    return Tensor::of_reals(dtype, {}, std::array{*real});
  }
  if (dtype == DType::u64) {
    const auto natural = parse_number<uint64_t>(text);
    if (!natural) return std::nullopt;
    return Tensor::of<uint64_t>({}, {*natural});
  }
  if (dtype == DType::boolean && (text == "true" || text == "True")) text = "1";
  if (dtype == DType::boolean && (text == "false" || text == "False")) text = "0";
  const auto integer = parse_number<int64_t>(text);
  if (!integer || !(is_integer(dtype) || dtype == DType::boolean)) return std::nullopt;
  Tensor tensor = Tensor::of_integers(dtype, {}, std::array{*integer});
  if (load_integer(dtype, tensor.data) != *integer) return std::nullopt;
  return tensor;
}

void apply_input_flag(const Port& port, const std::string& text, Request& request) {
  const bool is_file = text.ends_with(".npy") || text.ends_with(".pb");
  if (request.element || (request.value && !(is_file && is_sequence(port)))) {
    throw UsageError(fmt::format("--input gives {} twice", quote(port.name)));
  }
  if (!is_file) {
    request.element = parse_element(port.type.dtype, text);
    if (request.element) return;
    fail(ErrorKind::invalid_input, "input {} takes a .npy file, a .pb file or one {} value, not {}",
         quote(port.name), port.type.dtype, quote(text));
  }
  Datum value = read_input_file(port, text);
  if (request.value) {
    for (Tensor& item : value.tensors) request.value->tensors.push_back(std::move(item));
  } else {
    request.value = std::move(value);
  }
}

Dims parse_shape(std::string_view text) {
  Dims shape;
  for (const std::string_view item : split(text, "x,")) {
    const auto extent = parse_number<int64_t>(item);
    if (!extent || *extent < 0) {
      throw UsageError(fmt::format("--shape takes extents like 1x3x224x224, not {}", quote(text)));
    }
    shape.push_back(*extent);
  }
  return shape;
}

}  // namespace

Symbols read_symbols(const InputSettings& given) {
  Symbols symbols;
  for (const std::string& text : given.dims) {
    const size_t equals = text.rfind('=');
    const auto extent = parse_number<int64_t>(std::string_view(text).substr(equals + 1));
    if (equals == std::string::npos || !extent || *extent < 0) {
      throw UsageError(fmt::format("--dim takes SYMBOL=N, as in batch=4, not {}", quote(text)));
    }
    symbols[text.substr(0, equals)] = *extent;
  }
  return symbols;
}

Given read_data(const Model& model, const std::string& path) {
  if (path.empty()) return Given(model.inputs().size());
  if (!is_folder(path)) return read_npz(model, path);
  Given given = read_data_set(path, "input", model.inputs());
  if (!given.empty() && std::ranges::none_of(given, &std::optional<Datum>::has_value)) {
    fail(ErrorKind::invalid_input, "{} has no input_I.pb files: name a test_data_set_K folder",
         quote(path));
  }
  return given;
}

std::vector<Request> read_requests(const Model& model, const InputSettings& given) {
  const std::vector<Port>& ports = model.inputs();
  std::vector<Request> requests(ports.size());
  for (const auto& [name, value] : given.values) requests[model.input_index(name)].value = value;
  for (const std::string& flag : given.inputs) {
    const auto [index, text] = split_at_input(model, "--input", flag);
    apply_input_flag(ports[index], text, requests[index]);
  }
  Given data = read_data(model, given.data);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!requests[i].value && !requests[i].element) requests[i].value = std::move(data[i]);
  }
  for (const std::string& flag : given.shapes) {
    const auto [index, text] = split_at_input(model, "--shape", flag);
    if (requests[index].value) {
      throw UsageError(
          fmt::format("--shape cannot change {}, whose value is given", quote(ports[index].name)));
    }
    requests[index].shape = parse_shape(text);
  }
  return requests;
}

std::vector<Datum> gather_inputs(const Model& model, const InputSettings& given, Console& console) {
  std::vector<Request> requests = read_requests(model, given);
  Symbols symbols = read_symbols(given);
  if (const std::optional<Decoder> decoder = Decoder::find(model))
    decoder->complete(requests, symbols);
  return fill_inputs(model.inputs(), requests, symbols, model.options().seed.value_or(0), console);
}

std::vector<std::string> files_named(const Options& options, const InputSettings& given) {
  std::vector<std::string> files{options.calibration, given.data};
  for (const std::string& flag : given.inputs) {
    for (size_t equals = 0; (equals = flag.find('=', equals)) != std::string::npos;) {
      files.push_back(flag.substr(++equals));
    }
  }
  return files;
}

}  // namespace ringlet::tools
