// ringlet.h and ringlet.hpp, as a user sees them. The Python tests reach the same functions.
#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <cstring>
#include <ringlet/ringlet.hpp>
#include <stdexcept>
#include <thread>
#include <utility>

#include "api/small_models.hpp"

namespace {

using ringlet::Call;
using ringlet::Model;
using ringlet::Stream;
using ringlet::Tensor;
using ringlet::Value;
using Floats = std::vector<float>;

constexpr int onnx_float = 1;
constexpr int onnx_string = 8;
constexpr int onnx_int4 = 22;

// Compiled callers depend on these.
static_assert(sizeof(RingletValue) == 32 && offsetof(RingletValue, flags) == 24);
static_assert(offsetof(RingletPort, shape) == 32 && offsetof(RingletPort, has_default) == 41);
static_assert(sizeof(RingletDimension) == 24 && sizeof(RingletProperty) == 32);

Tensor row_of(Floats& values) { return {values.data(), {std::ssize(values)}}; }

Floats floats_of(const Value& value) {
  const float* data = value.tensor().data<float>();
  return {data, data + value.tensor().size()};
}

bool fails(RingletStatus status, RingletStatus expected, const char* words) {
  const bool matches = status == expected && std::strstr(ringlet_last_error(), words) != nullptr;
  if (!matches) MESSAGE("status ", status, ": ", std::string(ringlet_last_error()));
  return matches;
}

bool is_invalid(RingletStatus status, const char* words) {
  return fails(status, RINGLET_INVALID_INPUT, words);
}

TEST_CASE("a model describes itself, and survives being written") {
  const Model model = Model::load_bytes(Model::load_bytes(small_models::accumulator()).to_bytes(),
                                        {{"threads", "3"}, {"strict", "true"}});
  CHECK(ringlet_api_version() == RINGLET_API_VERSION);
  CHECK(ringlet_model_threads(model.get()) == 3);
  CHECK(model.metadata().at("unit") == "metre");
  CHECK(model.warnings().empty());
  REQUIRE(model.inputs().size() == 2);
  const RingletPort* port = model.outputs().at(1);
  CHECK(std::strcmp(port->name.data, "minus") == 0);
  CHECK(std::strcmp(ringlet_dtype_name(port->dtype), "float32") == 0);
  CHECK((port->kind == RINGLET_TENSOR && port->rank == 1 && port->shape[0].extent < 0));

  Floats x{1, 2};
  CHECK(floats_of(model.run({{"x", row_of(x)}, {"sum", row_of(x)}}).at("total")) == Floats{2, 4});
  const auto refuse = [](void*, const void*, size_t) { return false; };
  CHECK(ringlet_model_write(model.get(), refuse, nullptr) == RINGLET_CANCELLED);
}

TEST_CASE("bad options, files and handles get a status and a message") {
  RingletOptions* options = nullptr;
  REQUIRE(ringlet_options_create(&options) == RINGLET_OK);
  CHECK(is_invalid(ringlet_options_set(options, "thread", "2"), "target, threads"));
  CHECK(is_invalid(ringlet_options_set(options, "threads", "2x"), "whole number"));
  CHECK(is_invalid(ringlet_options_set(options, "strict", "yes"), "true"));
  CHECK(is_invalid(ringlet_options_set(options, nullptr, "2"), "null"));
  ringlet_options_free(options);

  auto* model = reinterpret_cast<RingletModel*>(&options);
  CHECK(fails(ringlet_model_load_file("no such file", nullptr, &model), RINGLET_INVALID_MODEL,
              "no such file"));
  CHECK(model == nullptr);
  CHECK(ringlet_model_load_bytes(nullptr, 0, nullptr, &model) == RINGLET_INVALID_MODEL);
  CHECK(is_invalid(ringlet_model_save(nullptr, "file"), "null"));
  CHECK(is_invalid(ringlet_call_run(nullptr), "null"));
  CHECK(is_invalid(ringlet_stream_reset(nullptr), "null"));
}

TEST_CASE("a malformed tensor is refused, and the input stays as it was") {
  std::array<float, 5> data{0, 1, 2, 3, 4};
  std::array<int64_t, 2> shape{2, 2};
  std::array<int64_t, 2> strides{1, 2};
  const DLTensor good{data.data(),    {kDLCPU, 0},  2, ringlet_dtype("float32"), shape.data(),
                      strides.data(), sizeof(float)};
  Call call(Model::load_bytes(small_models::identity(onnx_float)));
  const auto set_with = [&](auto DLTensor::* member, auto value) {
    DLTensor tensor = good;
    tensor.*member = value;
    return ringlet_call_set_input(call.get(), 0, ringlet_tensor(&tensor));
  };
  REQUIRE(set_with(&DLTensor::ndim, 2) == RINGLET_OK);

  std::array<int64_t, 2> negative{2, -1};
  std::array<int64_t, 2> huge{INT64_MAX / 2, INT64_MAX / 2};
  std::array<int64_t, 2> lowest{INT64_MIN, 1};
  CHECK(is_invalid(set_with(&DLTensor::ndim, -1), "input \"x\" has a negative rank"));
  CHECK(is_invalid(set_with(&DLTensor::shape, nullptr), "null shape"));
  CHECK(is_invalid(set_with(&DLTensor::shape, negative.data()), "[2, -1]"));
  CHECK(is_invalid(set_with(&DLTensor::shape, huge.data()), "too large"));
  CHECK(is_invalid(set_with(&DLTensor::strides, huge.data()), "too large"));
  CHECK(is_invalid(set_with(&DLTensor::strides, lowest.data()), "too large"));
  CHECK(is_invalid(set_with(&DLTensor::data, nullptr), "null data"));
  CHECK(is_invalid(set_with(&DLTensor::dtype, DLDataType{kDLFloat, 32, 4}), "4 lanes"));
  CHECK(fails(set_with(&DLTensor::device, DLDevice{kDLCUDA, 0}), RINGLET_UNSUPPORTED, "host"));
  CHECK(is_invalid(ringlet_call_set_input(call.get(), 1, ringlet_tensor(&good)), "no input 1"));
  CHECK(is_invalid(ringlet_call_set_input(call.get(), 0, {7, 1, &good, 0}), "kind is 7"));
  CHECK(is_invalid(ringlet_call_set_input(call.get(), 0, ringlet_tensor(nullptr)), "null"));

  call.run();
  CHECK(floats_of(call.output("y")) == Floats{1, 3, 2, 4});
}

TEST_CASE("narrow types take a byte each, and say so") {
  std::array<uint8_t, 2> data{0x7, 0xf};
  std::array<int64_t, 2> shape{1, 2};
  const DLTensor tensor{data.data(), {kDLCPU, 0}, 2, {kDLInt, 4, 1}, shape.data()};
  Call call(Model::load_bytes(small_models::identity(onnx_int4)));
  CHECK(fails(ringlet_call_set_input(call.get(), 0, ringlet_tensor(&tensor)), RINGLET_UNSUPPORTED,
              "packed int4"));
  call.set_input("x", Tensor(tensor, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED));
  call.run();
  const Tensor y = call.output("y").tensor();
  CHECK(y.flags() == DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  CHECK(std::memcmp(y.dlpack().data, data.data(), data.size()) == 0);
  CHECK_THROWS_WITH(y.data<int8_t>(), "the tensor holds int4, not int8");
}

TEST_CASE("strings are read anew by each run") {
  std::array<RingletText, 2> texts{{{"a\0b", 3}, {nullptr, 0}}};
  Call call(Model::load_bytes(small_models::identity(onnx_string)),
            {{"x", Tensor(texts.data(), {2, 1})}});
  call.run();
  const Tensor first = call.output("y").tensor();
  texts[0] = {"later", 5};
  call.run();
  CHECK(ringlet::view(first.data<RingletText>()[0]) == std::string_view("a\0b", 3));
  CHECK(first.data<RingletText>()[1].size == 0);
  CHECK(ringlet::view(*call.output("y").tensor().data<RingletText>()) == "later");
}

TEST_CASE("sequences, empty tensors and absent optionals") {
  const Model model = Model::load_bytes(small_models::identity(onnx_float, true, true));
  Floats x{1, 2};
  const Value items =
      Value::sequence({Tensor(x.data(), {1, 2}), Tensor(static_cast<float*>(nullptr), {0, 3})});
  const Value y = model.run({{"x", items}}).at("y");
  REQUIRE(y.items().size() == 2);
  CHECK(floats_of(y.items()[0]) == x);
  CHECK(y.items()[1].shape() == std::vector<int64_t>{0, 3});
  CHECK(model.run({{"x", Value::sequence({})}}).at("y").kind() == RINGLET_SEQUENCE);
  CHECK(model.run({}).at("y").is_absent());
}

TEST_CASE("a result can be the next run's input, and handles are freed in any order") {
  const std::string bytes = small_models::accumulator();
  RingletModel* model = nullptr;
  RingletCall* call = nullptr;
  ringlet::check(ringlet_model_load_bytes(bytes.data(), bytes.size(), nullptr, &model));
  ringlet::check(ringlet_call_create(model, &call));
  ringlet_model_free(model);

  Floats x{1, 2};
  const Tensor row = row_of(x);
  const DLTensor tensor = row.dlpack();
  ringlet::check(ringlet_call_set_input(call, 0, ringlet_tensor(&tensor)));
  RingletValue sum = ringlet_tensor(&tensor);
  for (int step = 0; step < 9; ++step) {
    ringlet::check(ringlet_call_set_input(call, 1, sum));
    ringlet::check(ringlet_call_run(call));
    sum = ringlet_result_value(ringlet_call_output(call, 0));
  }
  const Value total = Value::of(ringlet_call_output(call, 0));
  ringlet_call_clear(call);
  CHECK(is_invalid(ringlet_call_run(call), "missing"));
  ringlet_call_free(call);
  CHECK(floats_of(total) == Floats{10, 20});
}

TEST_CASE("outputs are chosen, and bound") {
  Floats x{1, 2};
  Floats sum{10, 20};
  Call call(Model::load_bytes(small_models::accumulator()),
            {{"x", row_of(x)}, {"sum", row_of(sum)}});
  call.select_outputs({});
  call.bind_output("total", row_of(sum));
  call.run();
  call.run();
  CHECK(sum == Floats{12, 24});
  CHECK(call.output("total").tensor().data<float>() == sum.data());
  CHECK(call.output("minus").is_absent());

  CHECK_THROWS_WITH(call.bind_output("minus", Tensor(std::as_const(x).data(), {2})),
                    doctest::Contains("read-only"));
  call.bind_output("total", {});
  call.select_outputs({"minus"});
  call.run();
  CHECK(sum == Floats{12, 24});
  CHECK(floats_of(call.output("minus")) == Floats{-1, -2});
}

TEST_CASE("an endless run is cancelled by another thread, or by a callback") {
  int64_t n = INT64_MAX;
  Floats x{1, 2};
  Call call(Model::load_bytes(small_models::negating_loop()),
            {{"n", Tensor(&n, {})}, {"x", row_of(x)}});
  std::atomic<bool> has_started = false;
  call.set_interrupt([&] {
    has_started = true;
    return false;
  });
  std::thread other([&] {
    while (!has_started) std::this_thread::yield();
    call.cancel();
  });
  CHECK(ringlet_call_run(call.get()) == RINGLET_CANCELLED);
  other.join();
  n = 0;
  CHECK(ringlet_call_run(call.get()) == RINGLET_CANCELLED);
  call.resume();

  n = INT64_MAX;
  call.set_interrupt([polls = 0]() mutable { return ++polls == 3; });
  CHECK(ringlet_call_run(call.get()) == RINGLET_CANCELLED);
  call.set_interrupt([]() -> bool { throw std::out_of_range("time is up"); });
  CHECK_THROWS_AS(call.run(), std::out_of_range);

  n = 1001;
  call.set_interrupt({});
  call.run();
  CHECK(floats_of(call.output("y")) == Floats{-1, -2});
}

TEST_CASE("a stream carries its state") {
  const Model model = Model::load_bytes(small_models::accumulator());
  Floats x{1, 2};
  Stream stream(model, {{"total", "sum"}}, {{"sum", row_of(x)}});
  CHECK(stream.run({{"x", row_of(x)}}).size() == 1);
  Stream fork = stream.fork();
  fork.run({{"x", row_of(x)}});
  CHECK(floats_of(stream.state("sum")) == Floats{2, 4});
  stream.set_state("sum", fork.state("sum"));
  CHECK(floats_of(stream.state("sum")) == Floats{3, 6});
  CHECK_THROWS_AS(stream.rewind(1), ringlet::Error);
  stream.reset();
  CHECK(floats_of(stream.state("sum")) == x);

  Call stranger(Model::load_bytes(small_models::accumulator()));
  CHECK(is_invalid(ringlet_stream_run(stream.get(), stranger.get()), "different models"));
  RingletResult* state = nullptr;
  CHECK(is_invalid(ringlet_stream_state(stream.get(), 2, &state), "no input 2"));
}

TEST_CASE("a callback sets an open output, may throw, and is released once") {
  struct Counts {
    int calls = 0, releases = 0;
  } counts;
  // It drops the first element, unless that is negative and asks for a failure.
  const RingletCompute shorten = [](void* context, RingletInvocation* invocation) {
    ++static_cast<Counts*>(context)->calls;
    CHECK(invocation->outputs[0].data == nullptr);
    CHECK(invocation->outputs[0].shape[0] == -1);
    CHECK(ringlet_invocation_attribute(invocation, "absent") == nullptr);
    DLTensor rest = invocation->inputs[0];
    int64_t length = rest.shape[0] - 1;
    const float first = *static_cast<const float*>(rest.data);
    if (first == -1) throw std::runtime_error("thrown");
    if (first == -2) return RingletStatus{RINGLET_OK};
    if (first == -3) return ringlet_invocation_set_output(invocation, 1, ringlet_tensor(&rest));
    if (first == -4) return RingletStatus{RINGLET_CANCELLED};
    rest.shape = &length;
    rest.byte_offset = sizeof(float);
    return ringlet_invocation_set_output(invocation, 0, ringlet_tensor(&rest));
  };
  const RingletRelease release = [](void* context) { ++static_cast<Counts*>(context)->releases; };

  RingletOptions* options = nullptr;
  REQUIRE(ringlet_options_create(&options) == RINGLET_OK);
  const auto add = [&](const char* rule) {
    return ringlet_options_add_callback(options, "", "Neg", rule, shorten, &counts, release);
  };
  CHECK(is_invalid(add("T[n] ->"), "cannot read the shape rule"));
  CHECK(is_invalid(add(nullptr), "must not be null"));
  CHECK(is_invalid(ringlet_options_add_function(options, "", 0), "not a FunctionProto"));
  CHECK(std::exchange(counts.releases, 0) == 2);
  REQUIRE(add("float32[n] -> float32[?]") == RINGLET_OK);
  const std::string bytes = small_models::negating_loop();
  RingletModel* loaded = nullptr;
  REQUIRE(ringlet_model_load_bytes(bytes.data(), bytes.size(), options, &loaded) == RINGLET_OK);
  ringlet_options_free(options);
  {
    int64_t n = 2;
    Floats x{0, 0, 7};
    Call call(Model::adopt(loaded), {{"n", Tensor(&n, {})}, {"x", row_of(x)}});
    for (const char* words :
         {"thrown\n  in Neg", "did not set output 0", "not in the shape rule"}) {
      --x[1];
      CHECK(fails(ringlet_call_run(call.get()), RINGLET_RUN_ERROR, words));
    }
    --x[1];
    CHECK(fails(ringlet_call_run(call.get()), RINGLET_CANCELLED, "iteration 1 of Loop"));
    x[1] = 0;
    call.run();
    CHECK(floats_of(call.outputs().at("y")) == Floats{7});
    CHECK(counts.calls == 10);
    CHECK(counts.releases == 0);
  }
  CHECK(counts.releases == 1);
}

TEST_CASE("a tool needs no settings, and its report outlives the model") {
  RingletReport* report = nullptr;
  CHECK(is_invalid(ringlet_verify(nullptr, nullptr, &report), "the model"));
  REQUIRE(ringlet_verify(Model::load_bytes(small_models::accumulator()).get(), nullptr, &report) ==
          RINGLET_OK);
  CHECK(std::strstr(ringlet_report_text(report), "1 of 1 model passed") != nullptr);
  CHECK(std::strstr(ringlet_report_json(report), "filled sum") != nullptr);
  CHECK(is_invalid(ringlet_report_write_html(report, "page.html"), "not a profile"));
  ringlet_report_free(report);

  RingletSettings* settings = nullptr;
  REQUIRE(ringlet_settings_create(&settings) == RINGLET_OK);
  CHECK(is_invalid(ringlet_settings_set(settings, "haste", "1"), "no setting"));
  ringlet_settings_set_interrupt(settings, [](void*) { return true; }, nullptr);
  const Model model = Model::load_bytes(small_models::accumulator());
  CHECK(fails(ringlet_profile(model.get(), settings, &report), RINGLET_CANCELLED, "cancelled"));
  CHECK(report == nullptr);
  ringlet_settings_free(settings);
}

}  // namespace
