// Compiles ONNX models, and runs each twice under limits, on inputs that it makes up.
#include <array>
#include <cmath>
#include <random>

#include "api/model.hpp"
#include "fuzz/target.hpp"
#include "support/element.hpp"

namespace ringlet::fuzz {
namespace {

constexpr int64_t max_input_elements = 1 << 14;

class InputMaker {
 public:
  explicit InputMaker(size_t seed) : random_(seed) {}

  // Nothing, if the input would be large.
  std::optional<Datum> make(const Port& port) {
    if ((port.has_default || port.type.is_optional) && below(8) > 0) return Datum{};
    const bool is_sequence = port.type.kind == onnx::DeclaredType::Kind::sequence;
    Datum datum{is_sequence ? Datum::Kind::sequence : Datum::Kind::tensor};
    for (int64_t left = is_sequence ? below(4) : 1; left > 0; --left) {
      const Dims shape = make_shape(port.type);
      if (element_count(shape) > max_input_elements) return {};
      const DType dtype = port.type.dtype;
      datum.tensors.push_back(make_tensor(dtype == DType::undefined ? DType::f32 : dtype, shape));
    }
    return datum;
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  // Most axes have one extent, or few inputs would fit each other.
  Dims make_shape(const onnx::DeclaredType& type) {
    Dims shape;
    for (const auto& axis : type.shape.value_or(std::vector<onnx::Dimension>(below(4)))) {
      const int64_t free = below(8) > 0 ? usual_extent_ : below(5);
      shape.push_back(axis.value.value_or(0) > 0 ? *axis.value : free);
    }
    return shape;
  }

  Tensor make_tensor(DType dtype, const Dims& shape) {
    if (dtype == DType::string) {
      return Tensor::of_strings(shape, std::vector<std::string>(element_count(shape), "a B c"));
    }
    Tensor tensor = Tensor::zeros(dtype, shape);
    if (dtype == DType::c64 || dtype == DType::c128) return tensor;
    const bool is_wild = below(8) == 0;
    for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
      constexpr std::array extremes{-1e30, -0x1p31, -1.0, 0x1p31 - 1, 0x1p32, 1e30, double{NAN}};
      const double usual = is_float(dtype) ? static_cast<double>(below(33) - 16) / 4 : below(3);
      store_real(dtype, tensor.data + i * size_of(dtype),
                 is_wild && below(2) == 0 ? extremes[below(extremes.size())] : usual);
    }
    return tensor;
  }

  std::minstd_rand random_;
  int64_t usual_extent_ = 1 + below(4);
};

}  // namespace

void try_input(const Bytes& input) {
  const size_t seed = std::hash<std::string_view>()(input.view);
  const Model model = Model::load_bytes(input, {.target = seed % 8 == 0 ? "reference" : "cpu",
                                                .threads = 1,
                                                .memory_limit = 1 << 20,
                                                .timeout = 0.05,
                                                .recompile = true});
  for (const size_t run : {1, 2}) {
    InputMaker maker(seed >> (16 * run));
    std::vector<Datum> inputs;
    for (const Port& port : model.inputs()) {
      std::optional<Datum> value = maker.make(port);
      if (!value) return;
      inputs.push_back(*std::move(value));
    }
    attempt([&] {
      for (const Datum& output : model.run(inputs)) {
        for (const Tensor& tensor : output.tensors) tensor.clone();  // Reads every element.
      }
    });
  }
}

}  // namespace ringlet::fuzz
