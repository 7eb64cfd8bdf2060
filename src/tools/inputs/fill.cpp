#include "tools/inputs/fill.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <set>

#include "support/element.hpp"
#include "tools/describe.hpp"
#include "tools/parsing.hpp"

namespace ringlet::tools {
namespace {

using Declared = std::vector<onnx::Dimension>;

constexpr int64_t image_side = 224;  // Divides by 32, as the strides of most vision models need.
constexpr int sequence_length = 2;

// Exporters write "?" where they have no name.
bool is_named(const onnx::Dimension& dimension) {
  return !is_fixed(dimension) && !dimension.name.empty() && dimension.name != "?";
}

// Rank 4, with at most four channels either before or after the two spatial axes.
bool is_image(const Declared& shape) {
  const auto is_channels = [&](size_t axis) {
    return is_fixed(shape[axis]) && shape[axis].value <= 4;
  };
  return shape.size() == 4 && ((is_channels(1) && !is_fixed(shape[3])) || is_channels(3));
}

// The first of several axes, one that says so, or the middle of a recurrent state's three.
bool is_batch(const Declared& shape, size_t axis) {
  if (axis == 0 && shape.size() > 1) return true;
  if (is_named(shape[axis])) return shape[axis].name.find("batch") != std::string::npos;
  return axis == 1 && shape.size() == 3 && is_fixed(shape[0]) && is_fixed(shape[2]);
}

void refuse_unknown_symbols(const std::vector<Port>& ports, const Symbols& symbols) {
  std::set<std::string> known;
  for (const Port& port : ports) {
    for (const onnx::Dimension& dimension : port.type.shape.value_or(Declared())) {
      if (is_named(dimension)) known.insert(quote(dimension.name));
    }
  }
  for (const auto& [name, extent] : symbols) {
    if (name == "*" || known.contains(quote(name))) continue;
    fail(ErrorKind::invalid_input, "no input has an axis named {}; {}", quote(name),
         known.empty() ? "none has a name, so use --shape"
                       : "the names are " + join({known.begin(), known.end()}));
  }
}

void bind_symbols(const Port& port, const Dims& shape, Symbols& symbols) {
  if (!port.type.shape || port.type.shape->size() != shape.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const onnx::Dimension& dimension = (*port.type.shape)[axis];
    if (is_named(dimension)) symbols.try_emplace(dimension.name, shape[axis]);
  }
}

// A name may be a sum, as an attention mask's "past_length + length" is.
int64_t extent_of_name(const std::string& name, int64_t usual, Symbols& symbols) {
  if (const auto known = symbols.find(name); known != symbols.end()) return known->second;
  uint64_t sum = 0;
  for (const std::string_view term : split(name, "+")) {
    const auto number = parse_number<uint32_t>(term);
    sum += number ? *number : symbols.try_emplace(std::string(term), usual).first->second;
  }
  return static_cast<int64_t>(sum);
}

Dims choose_shape(const Port& port, const Request& request, Symbols& symbols) {
  if (request.shape) return *request.shape;
  if (!port.type.shape) {
    if (request.element) return {};
    fail(ErrorKind::invalid_input, "input {} declares no shape: give it --input or --shape",
         quote(port.name));
  }
  const Declared& declared = *port.type.shape;
  Dims shape;
  for (const onnx::Dimension& dimension : declared) {
    const int64_t free_extent = is_image(declared) ? image_side : usual_extent;
    const int64_t usual =
        extent_under(symbols, {}).value_or(is_batch(declared, shape.size()) ? 1 : free_extent);
    if (is_named(dimension)) {
      shape.push_back(extent_of_name(dimension.name, usual, symbols));
    } else {
      shape.push_back(is_fixed(dimension) ? dimension.value.value_or(0) : usual);
    }
  }
  return shape;
}

// The one value that suits every element: a mask hides nothing, and a count or a flag is 1.
std::optional<Tensor> usual_element(const Port& port, const Dims& shape) {
  const DType dtype = port.type.dtype;
  if (dtype == DType::string) return Tensor::of_strings({}, {"text"});
  const bool is_mask = port.name.find("mask") != std::string::npos;
  const bool is_count = element_count(shape) == 1 && !is_float(dtype);
  if (!is_mask && !is_count && dtype != DType::boolean) return std::nullopt;
  if (dtype == DType::c64 || dtype == DType::c128) return std::nullopt;
  return Tensor::of_reals(dtype, {}, std::array{1.0});
}

// Elements lie in [0, limit): any function takes a small positive real, any table has rows 0 and 1,
// and bytes are pixels.
int random_limit(DType dtype) {
  if (dtype == DType::u8) return 256;
  return is_integer(dtype) ? 2 : 1;
}

Tensor random_tensor(DType dtype, const Dims& shape, std::mt19937_64& engine) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const Tensor parts = split_complex(tensor);
  const double scale = random_limit(dtype) * 0x1p-24;
  for (int64_t i = 0, size = parts.size(); i < size; ++i) {
    store_real(parts.dtype, parts.data + i * size_of(parts.dtype),
               static_cast<double>(engine() >> 40) * scale);
  }
  return tensor;
}

Datum fill_map(const Port& port, const Dims& shape, const std::optional<Tensor>& element,
               std::mt19937_64& engine, Console& console) {
  const int64_t count = shape.empty() ? 0 : shape.back();
  Dims numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<std::string> words;
  for (const int64_t number : numbers) words.push_back(std::to_string(number));
  console.note(
      fmt::format("filled {}: a map whose keys count up to {}", printable(port.name), count));
  return Datum::sequence({port.type.key == DType::string
                              ? Tensor::of_strings({count}, words)
                              : Tensor::of_integers(port.type.key, {count}, numbers),
                          element ? element->broadcast_to(shape).clone()
                                  : random_tensor(port.type.dtype, shape, engine)});
}

Datum fill(const Port& port, const Request& request, Symbols& symbols, std::mt19937_64& engine,
           Console& console) {
  const DType dtype = port.type.dtype;
  if (dtype == DType::undefined) {
    fail(ErrorKind::invalid_input, "input {} declares no element type: give it --input",
         quote(port.name));
  }
  const Dims shape = choose_shape(port, request, symbols);
  const auto element = request.element ? request.element : usual_element(port, shape);
  if (port.type.is_map()) return fill_map(port, shape, element, engine, console);
  const bool is_sequence = port.type.kind == onnx::DeclaredType::Kind::sequence;
  Datum value{is_sequence ? Datum::Kind::sequence : Datum::Kind::tensor};
  for (int i = 0; i < (is_sequence ? sequence_length : 1); ++i) {
    value.tensors.push_back(element ? element->broadcast_to(shape).clone()
                                    : random_tensor(dtype, shape, engine));
  }

  const bool was_given_whole = request.element && !is_sequence && element_count(shape) == 1;
  if (!was_given_whole) {
    console.note(fmt::format("filled {}: {}{}, {}", printable(port.name),
                             is_sequence ? fmt::format("a sequence of {} ", sequence_length) : "",
                             describe(value.tensor()),
                             element ? "all " + describe_element(*element, 0)
                                     : fmt::format("random in [0, {})", random_limit(dtype))));
  }
  return value;
}

}  // namespace

std::optional<int64_t> extent_under(const Symbols& symbols, const onnx::Dimension& axis) {
  if (is_fixed(axis)) return axis.value;
  const auto found = symbols.find(symbols.contains(axis.name) ? axis.name : "*");
  return found == symbols.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Datum> fill_inputs(const std::vector<Port>& ports, const std::vector<Request>& requests,
                               Symbols symbols, uint64_t seed, Console& console) {
  refuse_unknown_symbols(ports, symbols);
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [value, element, shape] = requests[i];
    if (shape) bind_symbols(ports[i], *shape, symbols);
    if (value && !value->tensors.empty()) bind_symbols(ports[i], value->tensor().shape, symbols);
  }

  std::mt19937_64 engine(seed);
  std::vector<Datum> values(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const Request& request = requests[i];
    const bool is_required = !ports[i].has_default && !ports[i].type.is_optional;
    if (request.value) {
      values[i] = *request.value;
    } else if (is_required || request.element || request.shape) {
      values[i] = fill(ports[i], request, symbols, engine, console);
    }
  }
  return values;
}

}  // namespace ringlet::tools
