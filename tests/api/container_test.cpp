#include "api/saved/container.hpp"

#include <doctest/doctest.h>

#include "api/saved/compiled.hpp"
#include "api/saved/source.hpp"
#include "cpu/isa.hpp"
#include "ir/text/text.hpp"
#include "testing/errors.hpp"

namespace ringlet {
namespace {

using testing::error_of;

ThreadPool& two_threads() {
  static const std::shared_ptr<ThreadPool> pool = make_thread_pool(2);
  return *pool;
}

std::string file_of(const std::vector<Section>& sections) {
  std::string file;
  for (const Bytes& piece : frame_sections(sections, two_threads())) file += piece.view;
  return file;
}

Container opened(std::string_view file) { return {Bytes::copy_of(file), "it", two_threads()}; }

Tensor counting(Dims shape) {
  Tensor tensor = Tensor::empty(DType::f32, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.as<float>()[i] = static_cast<float>(i % 97);
  return tensor;
}

// y = x times w.
onnx::Model product_model(const Tensor& weights) {
  const onnx::DeclaredType row{.kind = onnx::DeclaredType::Kind::tensor,
                               .dtype = DType::f32,
                               .shape = {{{1, ""}, {weights.shape[0], ""}}}};
  return {.ir_version = 8,
          .opsets = {{"", 17}},
          .graph = {.inputs = {{"x", row}},
                    .outputs = {{"y", {}}},
                    .initializers = {{"w", weights}},
                    .nodes = {{.op_type = "MatMul", .inputs = {"x", "w"}, .outputs = {"y"}}}}};
}

std::vector<double> result_of(const Model& model) {
  const Datum x = Datum::of(counting({1, 40}));
  return model.run({&x, 1})[0].tensor().reals();
}

TEST_CASE("a section that is not known is skipped, unless it is essential") {
  std::vector<Section> sections = source_sections(product_model(counting({40, 50})));
  sections.push_back({"NEXT", Bytes::of("from a later release")});
  CHECK(Model::load_bytes(Bytes::of(file_of(sections)), {}).inputs()[0].name == "x");
  sections.back().is_essential = true;
  CHECK(error_of([&] { opened(file_of(sections)); }) ==
        "it depends on a section \"NEXT\", which this Ringlet does not know: it needs a newer "
        "release");
}

TEST_CASE("a large file's sections are checked when they are needed") {
  std::string file = file_of(
      {{tag::weight, Bytes::of(std::string(65 << 20, 'w'))}, {tag::constant, Bytes::of("sound")}});
  file[file.size() - 1000] = 'x';
  const Container container = opened(file);
  container.check(container.find(tag::constant), two_threads());
  CHECK(error_of([&] { container.check(container.find(tag::weight), two_threads()); }) ==
        "it is damaged: section 0, \"WGHT\", fails its checksum");
}

TEST_CASE("a large file's compiled part is not used unchecked") {
  const Model model(product_model(counting({40, 50})), {});
  const Container saved = opened(model.serialise());
  std::vector<Section> sections = saved.sections();
  sections.push_back({"FILL", Bytes::of(std::string(65 << 20, 'f'))});
  const Bytes file = Bytes::copy_of(file_of(sections));
  const Container large(file, "it", two_threads());
  const auto load_with_damage_in = [&](std::string_view name, const Options& options) {
    char& byte = const_cast<char&>(large.sections()[large.find(name).at(0)].content.view.back());
    byte ^= 1;
    bool is_used = true;
    std::string error =
        error_of([&] { is_used = Model::load_bytes(file, options).was_precompiled(); });
    byte ^= 1;
    return is_used ? error : "compiled again";
  };
  for (const std::string_view name : {tag::key, tag::code, tag::constant}) {
    CHECK(load_with_damage_in(name, {.trusted = true}).ends_with("fails its checksum"));
  }
  // Damage breaks the seal, and the durable part then serves.
  for (const std::string_view name : {tag::code, tag::constant}) {
    CHECK(load_with_damage_in(name, {}) == "compiled again");
  }
  for (const std::string_view name : {tag::model, tag::weight}) {
    CHECK(load_with_damage_in(name, {.trusted = true}) == "no error");
    CHECK(load_with_damage_in(name, {.target = "reference"}).ends_with("fails its checksum"));
  }
}

TEST_CASE("views keep their strides, and share one copy of what they view") {
  const Tensor weight = counting({64, 64});
  const Tensor folded = counting({100, 100});
  const std::vector<Tensor> views{weight.transposed(Dims{1, 0}),
                                  weight.sliced(Dims{63, 1}, Dims{-1, 2}, {60, 30}),
                                  folded.sliced(Dims{0, 0}, Dims{1, 1}, {100, 50}),
                                  folded.sliced(Dims{0, 50}, Dims{1, 1}, {100, 50}),
                                  folded.sliced(Dims{9, 9}, Dims{-1, -1}, {2, 2}),
                                  counting({3}).broadcast_to({5000, 3}),
                                  counting({0, 3}),
                                  Tensor::of_strings({2}, {"", "text"}).broadcast_to({2, 2})};
  const Compiled compiled{{}, std::make_unique<ir::Function>()};
  ir::Values results;
  for (const Tensor& view : views) {
    results.push_back(compiled.function->insert(ir::Const{view}, {})
                          .add_result(ir::Type::tensor(view.dtype, ir::shape_of(view.shape))));
  }
  compiled.function->insert(ir::Yield{}, results);
  std::vector<Section> sections = source_sections(product_model(weight));
  add_compiled(sections, "key", compiled, two_threads());

  const std::string file = file_of(sections);
  CHECK(std::ssize(file) < weight.bytes() + folded.bytes() + 2000);
  CHECK(!read_compiled(opened(file), "another key", false, two_threads()));
  const std::optional<Compiled> read = read_compiled(opened(file), "key", false, two_threads());
  REQUIRE(read);
  CHECK(ir::print(*read->function) == ir::print(*compiled.function));
}

TEST_CASE("a compiled part whose checksums were put right after a change is not used") {
  const std::string genuine = Model(product_model(counting({64, 64})), {}).serialise();
  const Container file = opened(genuine);
  const auto is_used = [](const std::vector<Section>& sections, bool trusted) {
    return Model::load_bytes(Bytes::of(file_of(sections)), {.trusted = trusted}).was_precompiled();
  };
  CHECK(is_used(file.sections(), false));
  for (const std::string_view changed : {tag::constant, tag::seal}) {
    std::vector<Section> forged = file.sections();
    Bytes& content = forged[file.find(changed).at(0)].content;
    std::string text(content.view);
    text.back() ^= 1;
    content = Bytes::of(text);
    CHECK_FALSE(is_used(forged, false));
    CHECK(is_used(forged, true));
  }
  std::vector<Section> unsealed = file.sections();
  unsealed.pop_back();
  CHECK_FALSE(is_used(unsealed, false));
}

TEST_CASE("a file from another instruction set is compiled again") {
  const std::string_view best = cpu::current_isa();
  const Model model(product_model(counting({40, 50})), {});
  const std::vector<double> expected = result_of(model);
  const Bytes file = Bytes::of(model.serialise());
  for (const std::string_view isa : cpu::available_isas()) {
    cpu::force_isa(isa);
    const Model loaded = Model::load_bytes(file, {});
    CHECK(loaded.was_precompiled() == (isa == best));
    CHECK(result_of(loaded) == expected);
  }
  cpu::force_isa(best);
}

TEST_CASE("a model that is not saveable lets go of its weights") {
  std::optional<Model> model;
  std::weak_ptr<const void> owner;
  {
    const Tensor weights = counting({40, 50});
    owner = weights.owner;
    model = Model(product_model(weights), {.saveable = false});
  }
  CHECK(owner.expired());
  CHECK(error_of([&] { model->serialise(); }) == "the model was not loaded so as to be saved");
}

TEST_CASE("a model that is not saveable copies what it needs of borrowed weights") {
  const Tensor weights = counting({80, 50}).sliced(Dims{79, 0}, Dims{-2, 1}, {40, 50});
  const std::vector<double> expected = result_of(Model(product_model(weights), {}));
  Tensor borrowed = weights;
  borrowed.owner = nullptr;
  const Model model(product_model(borrowed), {.target = "reference", .saveable = false});
  std::fill_n(weights.as<float>(), 50, -1.0F);
  CHECK(result_of(model) == expected);
}

}  // namespace
}  // namespace ringlet
