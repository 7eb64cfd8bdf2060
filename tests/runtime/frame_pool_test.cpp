// What a program holds between runs, as counted by its allocator.
#include <doctest/doctest.h>

#include <chrono>
#include <thread>

#include "cpu/target.hpp"
#include "ir/text/text.hpp"
#include "lower/compile.hpp"
#include "runtime/program.hpp"

namespace ringlet::runtime {
namespace {

std::vector<std::pair<std::weak_ptr<std::byte>, int64_t>> allocated;

int64_t bytes_held() {
  int64_t total = 0;
  for (const auto& [memory, bytes] : allocated) total += memory.expired() ? 0 : bytes;
  return total;
}

TEST_CASE("the memory of a large run goes once runs are small, or when it is trimmed") {
  const auto function = ir::parse(R"(
    function<n>(%x: f32[n, 4], %v: f32[4, 1024], %w: f32[1024, 1]) {
      %wide = matmul(%x, %v)
      %y = matmul(%wide, %w)
      yield(%y)
    })");
  LinkedProgram plan = lower::compile(*function, cpu::target());
  plan.allocate = [](int64_t bytes) {
    std::shared_ptr<std::byte> memory = allocate_bytes(bytes);
    allocated.emplace_back(memory, bytes);
    return memory;
  };
  const Program program(std::move(plan), make_thread_pool(1));
  const auto run = [&](int64_t rows) {
    std::vector<Datum> inputs;
    for (const Dims& shape : {Dims{rows, 4}, Dims{4, 1024}, Dims{1024, 1}}) {
      inputs.push_back(Datum::of(Tensor::zeros(DType::f32, shape)));
    }
    program.run(inputs);
  };
  constexpr int64_t large = 4096 * 1024 * sizeof(float);
  run(4096);
  run(1);
  CHECK(bytes_held() >= large);
  program.trim();
  CHECK(bytes_held() == 0);

  run(4096);
  for (int review = 0; review < 2; ++review) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1050));
    for (int count = 0; count < 16; ++count) run(1);
  }
  CHECK(bytes_held() < large / 16);
}

}  // namespace
}  // namespace ringlet::runtime
