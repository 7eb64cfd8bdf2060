// Tuning, on a kernel that doubles its operand and whose variants each have a known flaw.
#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "gpu/kernels/codegen/plan.hpp"
#include "gpu/target.hpp"
#include "gpu/tuning/tuner.hpp"
#include "ir/text/text.hpp"
#include "lower/compile.hpp"
#include "runtime/program.hpp"
#include "support/files/files.hpp"
#include "testing/tensors.hpp"

namespace ringlet::gpu {
namespace {

constexpr std::string_view doubling_text = R"(
PARAMETER Index count, gain;
PARAMETER int rounds;

KERNEL {
  if (ITEM >= p.count) return;
  const float x = p.rounds ? (float)(int)(p.x[ITEM] * 256) / 256 : p.x[ITEM];
  p.y[ITEM] = x * p.gain;
}
)";

// The default is right, but is launched so often that every other variant is faster by far.
class DoublingTarget final : public GpuTarget {
 public:
  DoublingTarget(const std::string& folder, std::vector<std::string> variants)
      : GpuTarget({Dialect::opencl}, lower::Precision::f32, true),
        variants_(std::move(variants)),
        kernels_(device()->hardware),
        own_tuner_(*device(), "a test", DType::undefined, folder) {}

  runtime::Kernel kernel_for(const ir::Node& node) const override {
    runtime::Kernel kernel = kernels::planned(
        "double",
        [this](kernels::LaunchPlan& plan, const runtime::Call& call) { add(plan, call); });
    kernel.may_overwrite = {0};
    return own_tuner_.tuned(node, kernel);
  }

  mutable std::set<std::string> launched;
  mutable std::string last_launched;

 private:
  void add(kernels::LaunchPlan& plan, const runtime::Call& call) const {
    const int64_t count = call.results[0].size();
    std::string variant = variants_[plan.choose("way", Dims{count}, variants_)];
    if (variant == "nested") {
      const std::vector<std::string> inner{"slow", "triples", "quick"};
      variant = inner[plan.choose("inner", Dims{count}, inner)];
    }
    kernels::Printer printer;
    printer.input("x", DType::f32).output("y", DType::f32);
    if (variant == "does not compile") printer.add("nonsense nonsense nonsense;");
    const kernels::Routine routine = printer.print(kernels_, "double", doubling_text);
    for (int i = 0; i < (variant == "slow" ? 200 : 1); ++i) {
      plan.add(routine, kernels::groups_for(count + 1))
          .point("x", kernels::Place::operand(0))
          .point("y", kernels::Place::result())
          .set("count", count + (variant == "overruns") - (variant == "stops short"))
          .set("rounds", variant == "rounds")
          .set_each_run("gain", [this, variant](const runtime::Call&) {
            launched.insert(last_launched = variant);
            return variant == "triples" ? 3 : 2;
          });
    }
  }

  std::vector<std::string> variants_;
  mutable ModelKernels kernels_;
  mutable Tuner own_tuner_;
};

// A model, as one process would load it.
struct Doubling {
  Doubling(const std::string& folder, std::vector<std::string> variants)
      : target(folder, std::move(variants)) {
    const auto function = ir::parse(R"(function<n>(%x: f32[n]) {
      %y = map(%x) formula={$0 * 2} : f32[n]
      yield(%y)
    })");
    const std::shared_ptr<ThreadPool> threads = make_thread_pool(1);
    passes::Pipeline pipeline(*function,
                              [](std::string_view pass) { return pass == "place_values"; });
    target.optimise(pipeline, *threads);
    program.emplace(lower::compile(*function, target), threads);
  }

  // Gives the variants that were launched.
  std::set<std::string> run(const Tensor& x, const RunControl& control = {}) {
    target.launched.clear();
    std::vector<double> doubled = x.reals();
    for (double& value : doubled) value *= 2;
    CHECK(program->run(std::vector{Datum::of(x)}, control)[0].tensor().reals() == doubled);
    return target.launched;
  }

  DoublingTarget target;
  std::optional<runtime::Program> program;
};

struct TuningFolder {
  ~TuningFolder() { std::filesystem::remove_all(path); }
  std::string path = std::filesystem::temp_directory_path() / fmt::format("tuning-{}", getpid());
};

using Names = std::set<std::string>;

Tensor some_floats(int64_t count) { return testing::Random().tensor(DType::f32, {count}); }

TEST_CASE("tuning never chooses a variant that is wrong") {
  Doubling model("", {"slow", "triples", "rounds", "stops short", "overruns", "does not compile"});
  CHECK(model.run(some_floats(9001)).size() == 6);
  CHECK(model.run(some_floats(9001)) == Names{"slow"});
}

TEST_CASE("tuning sees through a warm-up on zeros") {
  Doubling model("", {"slow", "triples"});
  CHECK(model.run(Tensor::zeros(DType::f32, {9001})) == Names{"slow", "triples"});
  CHECK(model.run(some_floats(9001)) == Names{"slow"});
}

TEST_CASE("tuning keeps its winners by class of shapes, so that a second load times nothing") {
  const TuningFolder folder;
  const std::vector<std::string> variants{"slow", "nested"};
  Doubling first(folder.path, variants);
  CHECK(first.run(some_floats(9001)) == Names{"slow", "triples", "quick"});
  CHECK(first.target.last_launched == "quick");

  Doubling second(folder.path, variants);
  CHECK(second.run(some_floats(9001)) == Names{"quick"});
  CHECK(second.run(some_floats(12001)) == Names{"quick"});
  CHECK(second.run(some_floats(100)) == Names{"slow"});  // Too light to be worth tuning.
  CHECK(second.run(some_floats(13001)).size() == 3);

  // A pick that the kernel does not offer leaves all the defaults.
  const std::string file = std::filesystem::directory_iterator(folder.path)->path();
  std::string lines(read_file(file, ErrorKind::internal).view);
  write_file(file, lines.replace(lines.find("inner=quick"), 11, "inner=other") + "\t\n\n\xff");
  CHECK(Doubling(folder.path, variants).run(some_floats(9001)) == Names{"slow"});
}

TEST_CASE("tuning stops when its run is cancelled, and the next run takes it up") {
  Doubling model("", {"slow", "quick"});
  RunControl control;
  control.interrupted = [&] { return !model.target.launched.empty(); };
  CHECK_THROWS_WITH(model.program->run(std::vector{Datum::of(some_floats(9001))}, control),
                    doctest::Contains("cancelled"));
  CHECK(model.target.launched == Names{"slow"});
  model.run(some_floats(9001));
  CHECK(model.run(some_floats(9001)) == Names{"quick"});
}

}  // namespace
}  // namespace ringlet::gpu
