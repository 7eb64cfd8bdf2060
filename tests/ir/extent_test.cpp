// Holds the extent algebra to plain arithmetic, on random expressions and values.
#include "ir/extent.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>

#include "ir/text/extent_text.hpp"
#include "testing/tensors.hpp"

namespace ringlet::ir {
namespace {

constexpr size_t trial_count = 12;

// An extent, beside what its operations give when applied directly to each trial's numbers. A trial
// has no value once an operation has overflowed or been used against its contract.
struct Sample {
  Extent extent;
  std::array<std::optional<int64_t>, trial_count> values;
  std::string recipe;
};

using Value = std::optional<int64_t>;
__extension__ using Wide = __int128;

// The algebra assumes that arithmetic stays clear of wrapping.
Value fitted(Wide value) {
  constexpr Wide limit = Wide{1} << 62;
  return -limit < value && value < limit ? Value(value) : Value();
}

Wide floored(Wide a, Wide b) {
  if (b == 0) return 0;
  const Wide quotient = a / b;
  return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

struct Operation {
  std::string_view name;
  Extent (*symbolic)(const Extent& a, const Extent& b);
  Value (*direct)(Wide a, Wide b);
};

Value broadcast_directly(Wide a, Wide b) {
  if (a < 0 || b < 0 || (a != b && a != 1 && b != 1)) return {};
  return fitted(a == 1 ? b : a);
}

const std::array<Operation, 12> operations{{
    {"add", operator+, [](Wide a, Wide b) { return fitted(a + b); }},
    {"sub", operator-, [](Wide a, Wide b) { return fitted(a - b); }},
    {"mul", operator*,
     [](Wide a, Wide b) { return fitted(a) && fitted(b) ? fitted(a * b) : Value(); }},
    {"floor_div", floor_div, [](Wide a, Wide b) { return fitted(floored(a, b)); }},
    {"ceil_div", ceil_div,
     [](Wide a, Wide b) { return fitted(a) ? fitted(-floored(-a, b)) : Value(); }},
    {"floor_mod", floor_mod, [](Wide a, Wide b) { return fitted(a - floored(a, b) * b); }},
    {"min", min, [](Wide a, Wide b) { return Value(std::min(a, b)); }},
    {"max", max, [](Wide a, Wide b) { return Value(std::max(a, b)); }},
    {"broadcast", broadcast, broadcast_directly},
    {"less", less, [](Wide a, Wide b) { return Value(a < b); }},
    {"less_equal", less_equal, [](Wide a, Wide b) { return Value(a <= b); }},
    {"equal", equal, [](Wide a, Wide b) { return Value(a == b); }},
}};

// As a target evaluates, with no simplification.
int64_t evaluate(const Extent& extent, const ExtentMap<Extent>& values) {
  auto total = static_cast<uint64_t>(extent.offset());
  for (const Monomial& monomial : extent.monomials()) {
    auto part = static_cast<uint64_t>(monomial.coefficient);
    for (const auto& term : monomial.factors) {
      std::vector<int64_t> arguments;
      for (const Extent& argument : term->arguments)
        arguments.push_back(evaluate(argument, values));
      part *= arguments.empty() ? values.at(extent_of(term)).offset()
                                : evaluate_term(term->kind, arguments);
    }
    total += part;
  }
  return static_cast<int64_t>(total);
}

// A pool of samples that grows by combining them, so that they have parts in common to simplify.
class Pool {
 public:
  explicit Pool(uint64_t seed) : random_(seed) {
    add_symbol("n", axis_range);
    add_symbol("m", axis_range);
    add_symbol("p", {1, 9});
    add_symbol("c", {0, 1});
    add_symbol("x", {});
    for (int i = 0; i < 3; ++i) add_constant(random_.integer(-3, 8));
  }

  void add_constant(int64_t value) {
    samples_.push_back({value, {}, std::to_string(value)});
    samples_.back().values.fill(value);
  }

  const Sample& grow() {
    const Sample a = pick();
    const Sample b = pick();
    const Sample c = pick();
    const auto choice = static_cast<size_t>(random_.integer(0, operations.size()));
    return samples_.emplace_back(choice < operations.size() ? apply(operations[choice], a, b)
                                                            : choose(a, b, c));
  }

  // What is wrong with the sample's extent, if anything.
  std::string fault_in(const Sample& sample) const {
    for (size_t trial = 0; trial < trial_count; ++trial) {
      if (!sample.values[trial]) continue;
      const int64_t expected = sample.values[trial].value_or(0);
      const Range range = sample.extent.range();
      std::string_view problem;
      if (expected < range.low || expected > range.high) problem = "is out of its range";
      if (substitute(sample.extent, trials_[trial]) != expected) problem = "substitutes wrongly";
      if (evaluate(sample.extent, trials_[trial]) != expected) problem = "evaluates wrongly";
      if (problem.empty()) continue;
      std::string text = sample.recipe + " = " + to_string(sample.extent) + " ";
      text.append(problem).append(", and should be ").append(std::to_string(expected));
      for (const auto& [symbol, value] : trials_[trial]) {
        text += " " + to_string(symbol) + "=" + to_string(value);
      }
      return text;
    }
    return "";
  }

  // The sample after a trip through text, in terms of the same symbols.
  Sample respelt(Sample sample) const {
    ExtentWriter writer;
    std::string text = writer.declare(symbols_);
    text += writer.spell(sample.extent);
    Scanner scanner(text);
    ExtentReader reader(scanner);
    ExtentMap<Extent> originals;
    for (const Extent& symbol : reader.declarations())
      originals.emplace(symbol, symbols_[originals.size()]);
    sample.extent = substitute(reader.extent(), originals);
    return sample;
  }

 private:
  void add_symbol(const std::string& name, Range range) {
    Sample sample{symbols_.emplace_back(Extent::symbol(range, name)), {}, name};
    for (size_t trial = 0; trial < trial_count; ++trial) {
      const int64_t reach = trial % 3 == 0 ? 40 : 3;
      const int64_t value =
          random_.integer(std::max(range.low, -reach), std::min(range.high, reach));
      sample.values[trial] = value;
      trials_[trial][sample.extent] = value;
    }
    samples_.push_back(sample);
  }

  const Sample& pick() { return samples_[random_.integer(0, std::ssize(samples_) - 1)]; }

  static Sample apply(const Operation& operation, const Sample& a, const Sample& b) {
    Sample result{operation.symbolic(a.extent, b.extent)};
    result.recipe = std::string(operation.name) + "(" + a.recipe + ", " + b.recipe + ")";
    for (size_t trial = 0; trial < trial_count; ++trial) {
      const Value x = a.values[trial];
      const Value y = b.values[trial];
      if (x && y) result.values[trial] = operation.direct(*x, *y);
    }
    return result;
  }

  Sample choose(const Sample& a, const Sample& b, const Sample& c) {
    const Sample condition = apply(operations.end()[-random_.integer(1, 3)], a, b);
    Sample result{select(condition.extent, b.extent, c.extent)};
    result.recipe = "select(" + condition.recipe + ", " + b.recipe + ", " + c.recipe + ")";
    for (size_t trial = 0; trial < trial_count; ++trial) {
      const Value holds = condition.values[trial];
      if (holds && c.values[trial]) result.values[trial] = (*holds != 0 ? b : c).values[trial];
    }
    return result;
  }

  testing::Random random_;
  Extents symbols_;
  std::array<ExtentMap<Extent>, trial_count> trials_;
  std::vector<Sample> samples_;
};

void check_pools(int pool_count, const std::vector<int64_t>& constants) {
  for (int seed = 0; seed < pool_count; ++seed) {
    Pool pool(seed);
    for (const int64_t value : constants) pool.add_constant(value);
    std::string fault;
    for (int step = 0; step < 24 && fault.empty(); ++step) fault = pool.fault_in(pool.grow());
    CHECK(fault == "");
  }
}

TEST_CASE("a simplified extent has the value of its operations, and lies within its range") {
  check_pools(300, {});
}

// Exporters write these for "to the end", in slices and in trip counts.
TEST_CASE("extents stay right beside the limits of int64") {
  check_pools(300, {Range{}.high, Range{}.low, -Range{}.high, longest_axis});
}

TEST_CASE("an extent keeps its value through text") {
  for (int seed = 0; seed < 40; ++seed) {
    Pool pool(seed);
    std::string fault;
    for (int step = 0; step < 24 && fault.empty(); ++step) {
      fault = pool.fault_in(pool.respelt(pool.grow()));
    }
    CHECK(fault == "");
  }
}

TEST_CASE("the shapes that models compute simplify") {
  const Extent n = Extent::symbol();
  const Extent m = Extent::symbol();
  CHECK((n + m) * (n - m) == n * n - m * m);
  CHECK(floor_div(6 * n + 7, 3) == 2 * n + 2);
  CHECK(floor_div(floor_div(n, 2), 2) == floor_div(n, 4));
  CHECK(floor_mod(4 * n + 1, 2) == 1);
  CHECK(clamp(Range{}.high, 0, n) == n);
  CHECK(broadcast(broadcast(n, m), n) == broadcast(m, n));
  CHECK(less(n, n + m + 1) == 1);
  CHECK(exact_quotient(6 * n * m + 2 * n, 2 * n) == 3 * m + 1);
  CHECK_FALSE(exact_quotient(n + 1, n).has_value());
}

}  // namespace
}  // namespace ringlet::ir
