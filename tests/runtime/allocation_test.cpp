// Steady iterations allocate nothing: a run costs as many allocations however long its loop is.
#include <doctest/doctest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "cpu/target.hpp"
#include "ir/text/text.hpp"
#include "lower/compile.hpp"
#include "runtime/program.hpp"

namespace {
std::atomic<int64_t> allocations;
}  // namespace

// NOLINTBEGIN(*-no-malloc)
void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc)

namespace ringlet::runtime {
namespace {

// Counts the allocations of a model's first run. A buffer counts through its shared_ptr.
int64_t allocations_in(std::string_view body, int64_t trips) {
  const auto function = ir::parse(fmt::format(R"(
    function(%x: f32[4, 4], %w: f32[4, 4], %n: i64[]) {{
      to_host<n in ..>(%n)
      %y = loop<trips in 0..>(%x) count=n : f32[4, 4] do<i in 0..>(%v: f32[4, 4]) {{ {} }}
      yield(%y)
    }})",
                                              body));
  const auto threads = make_thread_pool(2);
  passes::Pipeline pipeline(*function);
  cpu::target().optimise(pipeline, *threads);
  const Program program(lower::compile(*function, cpu::target()), threads);
  const Datum x = Datum::of(Tensor::zeros(DType::f32, {4, 4}));
  const std::vector inputs{x, x, Datum::of(Tensor::of<int64_t>({}, {trips}))};
  const int64_t before = allocations;
  program.run(inputs);
  return allocations - before;
}

void check_steady(std::string_view body) {
  const int64_t few = allocations_in(body, 8);
  CHECK(few > 0);  // The counter works: the frame and the output are allocated.
  CHECK(allocations_in(body, 5000) == few);
}

TEST_CASE("a loop of Mul, Add and Tanh allocates nothing") {
  check_steady(R"(
    %a = map(%v, %w) formula={$0 * $1} : f32[4, 4]
    %b = map(%a, %x) formula={$0 + $1} : f32[4, 4]
    %c = map(%b) formula={tanh($0)} : f32[4, 4]
    yield(%c))");
}

TEST_CASE("a loop that cannot update in place allocates nothing") {
  check_steady(R"(
    %a = matmul(%v, %w)
    %b = transpose(%a) permutation=[1, 0]
    yield(%b))");
}

TEST_CASE("a loop that alternates between branches allocates nothing") {
  check_steady(R"(
    %a = if condition=equal(i, 2*floor_div(i, 2)) : f32[4, 4] then {
      %b = matmul(%v, %v)
      yield(%b)
    } else {
      yield(%w)
    }
    yield(%a))");
}

}  // namespace
}  // namespace ringlet::runtime
