// Caches grow in place, and outputs are computed where the caller wants them.
#include <doctest/doctest.h>

#include <numeric>

#include "cpu/target.hpp"
#include "ir/text/text.hpp"
#include "lower/compile.hpp"
#include "runtime/feedback.hpp"
#include "runtime/frame.hpp"
#include "runtime/program.hpp"

namespace ringlet::runtime {
namespace {

using Reals = std::vector<double>;

Program program_of(std::string_view text) {
  return {lower::compile(*ir::parse(text), cpu::target()), make_thread_pool(2)};
}

Datum counting(Dims shape, double first) {
  Reals values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return Datum::of(Tensor::of_reals(DType::f32, std::move(shape), values));
}

// Counts the appends that had to move their cache, and notes where each kernel wrote.
class Watcher : public Observer {
 public:
  int moves = 0;
  std::vector<const std::byte*> results;

  void run(const Step& step, Frame& frame) override {
    const bool appends = std::holds_alternative<step::WriteCache>(step.action);
    const std::byte* before = appends ? frame.data(step.reads[0]) : nullptr;
    step.run(step, frame);
    if (appends && frame.data(step.writes[0]) != before) ++moves;
    if (std::holds_alternative<step::Launch>(step.action)) {
      results.push_back(frame.data(step.writes[0]));
    }
  }
};

TEST_CASE("a loop appends in place on an inner axis, even if it reads the old value afterwards") {
  const Program program = program_of(R"(
    function<p, n>(%past: f32[2, p, 1], %news: f32[2, n, 1], %zero: f32[2, 1, 1]) {
      %all, %total = loop<trips in 0.., last>(%past, %zero) count=n : f32[2, last, 1], f32[2, 1, 1]
          do<i in 0.., length>(%cache: f32[2, length, 1], %sum: f32[2, 1, 1]) {
        %new = slice(%news) starts=[0, i, 0] steps=[1, 1, 1] : f32[2, 1, 1]
        %longer = concat(%cache, %new) axis=1
        %old_sum = reduce(%cache) axes=[1]
        yield(%longer, %old_sum)
      }
      yield(%all, %total)
    })");
  Watcher watcher;
  const std::vector inputs{counting({2, 0, 1}, 0), counting({2, 1000, 1}, 0),
                           counting({2, 1, 1}, 0)};
  const std::vector<Datum> outputs = program.run(inputs, {.observer = &watcher});
  CHECK(outputs[0].tensor().is_dense());
  CHECK(outputs[0].tensor().reals() == inputs[1].tensor().reals());
  CHECK(outputs[1].tensor().reals() == Reals{498501, 1497501});
  CHECK(watcher.moves > 0);
  CHECK(watcher.moves < 20);
}

TEST_CASE("a cache of several megabytes is whole after its moves, in long rows or in short") {
  const Program program = program_of(R"(
    function<r, w>(%part: f32[r, w]) {
      %all = loop<trips in 0.., last>(%part) count=7 : f32[r, last]
          do<i in 0.., length>(%cache: f32[r, length]) {
        %longer = concat(%cache, %part) axis=1
        yield(%longer)
      }
      yield(%all)
    })");
  for (const Dims& shape : {Dims{1, 500'001}, Dims{2, 300'001}, Dims{5'001, 101}}) {
    const Datum part = counting(shape, 1);
    const Tensor repeated =
        part.tensor().reshaped({shape[0], 1, shape[1]}).broadcast_to({shape[0], 8, shape[1]});
    const Tensor expected = repeated.clone();
    const Tensor all = program.run(std::vector{part})[0].tensor();
    REQUIRE(all.bytes() == expected.bytes());
    CHECK(std::memcmp(all.data, expected.data, all.bytes()) == 0);
  }
}

constexpr std::string_view two_appends = R"(
  function<p, one>(%past: f32[2, p], %a: f32[2, one], %b: f32[2, 1]) {
    %joined = concat(%past, %a) axis=1
    %first = reshape(%joined) : f32[2, p + 1]
    %second = concat(%past, %b) axis=1
    yield(%first, %second)
  })";

TEST_CASE("a fed-back cache is appended to in place, by only one of two concats") {
  const Program program = program_of(two_appends);
  Watcher watcher;
  Datum state = counting({2, 0}, 0);
  CacheState lent;
  constexpr int runs = 200;
  for (int run = 0; run < runs; ++run) {
    Feedback feedback{{lent, {}, {}}, {CacheState{}, {}}};
    const std::vector inputs{state, counting({2, 1}, run), counting({2, 1}, -2)};
    const auto outputs = program.run(inputs, {.observer = &watcher, .feedback = &feedback});
    state = outputs[0];
    lent = feedback.outputs[0].value_or(CacheState{});

    Reals expected(size_t{2} * (run + 1));
    std::iota(expected.begin(), expected.begin() + run + 1, 0);
    std::iota(expected.begin() + run + 1, expected.end(), 1);
    REQUIRE(state.tensor().reals() == expected);
    expected[run] = -2;
    expected.back() = -1;
    REQUIRE(outputs[1].tensor().is_dense());
    REQUIRE(outputs[1].tensor().reals() == expected);
  }
  CHECK(watcher.moves - runs < 16);
}

TEST_CASE("a caller's view of a larger array is read where it lies, and never appended to") {
  const Datum whole = counting({2, 4}, 0);
  const Datum past = Datum::of(whole.tensor().sliced(Dims{0, 0}, Dims{1, 1}, {2, 2}));
  const std::vector inputs{past, counting({2, 1}, 10), counting({2, 1}, 20)};
  const std::vector<Datum> outputs = program_of(two_appends).run(inputs);
  CHECK(outputs[0].tensor().reals() == Reals{0, 1, 10, 4, 5, 11});
  CHECK(whole.tensor().reals() == Reals{0, 1, 2, 3, 4, 5, 6, 7});
}

TEST_CASE("a branch computes an output in the caller's memory, asking once for its shape") {
  const Program program = program_of(R"(
    function<n>(%x: f32[n, 2]) {
      %outer = map(%x) formula={$0 + 1} : f32[n, 2]
      %y = if<m> condition=less(n, 3) : f32[m, 2] then {
        %a = concat(%x, %x) axis=0
        %b = map(%a) formula={$0 * 2} : f32[2*n, 2]
        yield(%b)
      } else {
        yield(%outer)
      }
      yield(%y, %y)
    })");
  for (const int64_t rows : {1, 3}) {
    std::vector<std::vector<Tensor>> places(2);
    Watcher watcher;
    RunControl control{.observer = &watcher};
    control.place_output = [&](size_t output, DType dtype, DimsView shape) {
      return places[output].emplace_back(Tensor::empty(dtype, {shape.begin(), shape.end()})).data;
    };
    program.run(std::vector{counting({rows, 2}, 1)}, control);
    for (const std::vector<Tensor>& place : places) {
      REQUIRE(place.size() == 1);
      CHECK(place[0].reals() == (rows == 1 ? Reals{2, 4, 2, 4} : Reals{2, 3, 4, 5, 6, 7}));
    }
    CHECK((watcher.results.back() == places[0][0].data) == (rows == 1));
  }
}

}  // namespace
}  // namespace ringlet::runtime
