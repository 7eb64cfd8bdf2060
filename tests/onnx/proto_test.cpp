#include "onnx/proto/proto.hpp"

#include <doctest/doctest.h>

#include "onnx/proto/fields.hpp"
#include "onnx/proto/wire.hpp"
#include "support/limits.hpp"

namespace ringlet::onnx {
namespace {

using doctest::Contains;

Model reread(std::string bytes) { return read_model(Bytes::of(std::move(bytes)), {}); }

Tensor tensor_from(std::string message) {
  return read_datum(Bytes::of(std::move(message)), {}).second.tensor();
}

wire::Writer tensor_header(DType dtype, const Dims& shape) {
  wire::Writer out;
  for (const int64_t extent : shape) out.integer(proto::tensor::dims, extent);
  out.integer(proto::tensor::dtype, static_cast<int>(dtype));
  return out;
}

Model holding(Tensor weight) {
  return {.ir_version = 10, .graph = {.initializers = {{"weight", std::move(weight)}}}};
}

// A model with one of everything.
Model sample() {
  using Kind = Attribute::Kind;
  const DeclaredType type{DeclaredType::Kind::sequence, true, DType::i8, {{{3}, {{}, "n"}, {}}}};
  const Node leaf{.op_type = "Leaf",
                  .domain = "local",
                  .overload = "second",
                  .inputs = {"", "x"},
                  .outputs = {"y"},
                  .attributes = {{.name = "real", .kind = Kind::real, .reals = {0.5}},
                                 {"integers", Kind::integer, true, "", {}, {-1, 1LL << 40}},
                                 {.name = "none", .kind = Kind::string, .is_list = true},
                                 {.name = "type", .kind = Kind::type, .types = {type}},
                                 {.name = "given", .kind = Kind::tensor, .reference = "outer"}}};
  const Attribute body{.name = "body", .kind = Kind::graph, .graphs = {{.nodes = {leaf}}}};
  Model model = holding(Tensor::of_strings({2}, {"", "text"}));
  model.opsets = {{"", 21}, {"local", 1}};
  model.metadata = {{"key", "value"}};
  model.graph.inputs = {{"x", type}};
  model.graph.outputs = {{"y"}};
  model.graph.nodes = {{.op_type = "Loop", .name = "outer", .attributes = {body}}};
  model.functions = {{"f", "local", "", {"a"}, {"b"}, {leaf.attributes[0]}, {leaf}, {{"", 13}}}};
  return model;
}

TEST_CASE("a model survives writing and reading") {
  const std::string bytes = write_model(sample());
  const Model model = reread(bytes);
  CHECK(write_model(model) == bytes);
  const Node& leaf = model.graph.nodes.at(0).attribute("body")->graphs.at(0).nodes.at(0);
  CHECK(leaf.attribute("integers")->integers == Dims{-1, 1LL << 40});
  CHECK(leaf.attribute("given")->reference == "outer");
  CHECK(model.graph.inputs.at(0).type.is_optional);
  CHECK(model.graph.inputs.at(0).type.shape.value_or(std::vector<Dimension>()).at(1).name == "n");
  CHECK(model.functions.at(0).defaults.at(0).reals.at(0) == 0.5);
}

TEST_CASE("narrow elements are packed and unpacked at every length") {
  for (const DType dtype : {DType::u2, DType::i4, DType::f6e2m3}) {
    for (int64_t count = 0; count < 10; ++count) {
      const Tensor tensor = Tensor::empty(dtype, {count});
      for (int i = 0; i < count; ++i)
        tensor.as<uint8_t>()[i] = (i * 23 + 1) % (1 << bit_width(dtype));
      const Tensor read = reread(write_model(holding(tensor))).graph.initializers.at(0).value;
      CHECK(read.reals() == tensor.reals());
    }
  }
}

TEST_CASE("repeated fields may be packed, unpacked or both") {
  wire::Writer integers = tensor_header(DType::i16, {3});
  integers.integer(proto::tensor::int32s, -2);
  integers.bytes(proto::tensor::int32s, "\x05\xac\x02");
  CHECK(tensor_from(integers.finish()).integers() == Dims{-2, 5, 300});

  wire::Writer reals = tensor_header(DType::f32, {2});
  reals.real(proto::tensor::floats, 1.5);
  reals.real(proto::tensor::floats, -3);
  CHECK(tensor_from(reals.finish()).reals() == std::vector<double>{1.5, -3});
}

TEST_CASE("an unknown group is skipped, and an empty packed field is not there") {
  wire::Writer out = tensor_header(DType::f32, {1});
  out.bytes(proto::tensor::int64s, "");
  out.real(proto::tensor::floats, 1.5);
  const std::string group = "\xa3\x06\x0b\x08\x01\x0c\xa4\x06";  // Field 100, with another in it.
  CHECK(tensor_from(group + out.finish()).reals() == std::vector<double>{1.5});
}

TEST_CASE("of a field written twice, the last number counts and messages are merged") {
  const auto nested = [](int number, const std::string& message) {
    wire::Writer out;
    out.bytes(number, message);
    return out.finish();
  };
  wire::Writer number;
  number.integer(proto::attribute::integer, 1);
  number.integer(proto::attribute::integer, 2);
  wire::Writer elements;
  elements.real(proto::tensor::floats, 1.5);
  const std::string halves =
      nested(proto::attribute::tensor, tensor_header(DType::f32, {}).finish()) +
      nested(proto::attribute::tensor, elements.finish());
  const std::string node =
      nested(proto::node::attribute, number.finish()) + nested(proto::node::attribute, halves);
  const Model model = reread(nested(proto::model::graph, nested(proto::graph::node, node)));
  const std::vector<Attribute>& attributes = model.graph.nodes.at(0).attributes;
  CHECK(attributes.at(0).integers == Dims{2});
  CHECK(attributes.at(1).tensors.size() == 1);
  CHECK(attributes.at(1).tensors.at(0).reals() == std::vector<double>{1.5});
}

TEST_CASE("bools become 0 or 1") {
  wire::Writer out = tensor_header(DType::boolean, {2});
  out.bytes(proto::tensor::raw, std::string("\0\xff", 2));
  CHECK(tensor_from(out.finish()).as<uint8_t>()[1] == 1);
}

TEST_CASE("a large tensor stays in place, and a small one is aligned") {
  for (const int64_t count : {10, 100'000}) {
    const Bytes bytes = Bytes::of(write_model(holding(Tensor::zeros(DType::f64, {count}))));
    const Tensor read = read_model(bytes, {}).graph.initializers.at(0).value;
    CHECK((read.owner == bytes.owner) == (count > 10));
    CHECK((count > 10 || read.is_aligned()));
  }
}

TEST_CASE("a tensor's shape must match its data") {
  const auto empty = [](const Dims& shape) { return tensor_header(DType::f32, shape).finish(); };
  CHECK_THROWS_WITH(tensor_from(empty({2})),
                    Contains("has 0 bytes of data, but float32 [2] needs 8"));
  CHECK_THROWS_WITH(tensor_from(empty({-1, -1})), Contains("negative"));
  CHECK_THROWS_WITH(tensor_from(empty({1LL << 31, 1LL << 31})), Contains("too large"));
}

TEST_CASE("a file that is no model is named for what it is") {
  CHECK_THROWS_WITH(reread(""), Contains("empty"));
  CHECK_THROWS_WITH(reread("version https://git-lfs.github.com/spec/v1\n"), Contains("Git LFS"));
  CHECK_THROWS_WITH(reread("\n<!DOCTYPE html><html>"), Contains("HTML"));
  CHECK_THROWS_WITH(reread("PK\3\4 and so on"), Contains("PyTorch"));
  CHECK_THROWS_WITH(reread("Entry not found"), Contains("text"));
  CHECK_THROWS_WITH(reread("\x07\x01\x02"), Contains("not an ONNX model"));
  const std::string bytes = write_model(sample());
  CHECK_THROWS_WITH(reread(bytes.substr(0, bytes.size() / 3)), Contains("truncated"));
}

TEST_CASE("damage anywhere gives a model or an error") {
  const std::string bytes = write_model(sample());
  int refused = 0;
  for (size_t position = 0; position < bytes.size(); ++position) {
    for (const int flip : {0x01, 0x08, 0x80}) {
      std::string damaged = bytes;
      damaged[position] = static_cast<char>(damaged[position] ^ flip);
      try {
        reread(damaged);
      } catch (const Error& error) {
        CHECK(error.kind() != ErrorKind::internal);
        ++refused;
      }
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("bodies nest deeply, but not without limit") {
  Model model{.ir_version = 10};
  const auto deepen = [&] {
    Graph outer{.nodes = {{.op_type = "If", .attributes = {{"body", Attribute::Kind::graph}}}}};
    outer.nodes[0].attributes[0].graphs.push_back(std::move(model.graph));
    model.graph = std::move(outer);
  };
  for (int depth = 0; depth < limits::nesting; ++depth) deepen();
  CHECK(reread(write_model(model)).graph.nodes.size() == 1);
  deepen();
  CHECK_THROWS_WITH(reread(write_model(model)), Contains("more than 1000 deep"));
}

}  // namespace
}  // namespace ringlet::onnx
