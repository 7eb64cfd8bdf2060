#include "gpu/tuning/testbed.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <random>

#include "runtime/frame.hpp"
#include "support/element.hpp"

namespace ringlet::gpu {
namespace {

using runtime::KernelState;
using runtime::View;

constexpr int64_t margin_bytes = 256;
// What results start as, so that an element which is left out shows, as does a stray write.
constexpr std::byte unwritten{0x5a};
constexpr int64_t noise_period = 16381;  // A prime, so that no two rows are alike.

// A round has enough runs that waiting for the device is a small part of it. The least of several
// counts, which leaves out a clock that is still rising, and the recording of a graph.
constexpr double round_seconds = 1e-3;
constexpr double max_runs_in_round = 64;
constexpr int timing_rounds = 5;
constexpr double hopeless_ratio = 3;

// Floats are eighths. Their products sum exactly, in any order and from any narrower type.
std::vector<std::byte> seeded_noise(DType dtype, int64_t bytes, uint32_t seed) {
  std::vector<std::byte> noise(bytes);
  std::mt19937 random(seed);
  const int64_t period = std::min(bytes, noise_period * size_of(dtype));
  for (int64_t at = 0; at < period; at += size_of(dtype)) {
    const auto number = static_cast<double>(random() % 17);
    store_real(dtype, &noise[at], is_float(dtype) ? number / 8 - 1 : number);
  }
  for (int64_t at = period; at < bytes; at += period) {
    std::copy_n(noise.data(), std::min(period, bytes - at), &noise[at]);
  }
  return noise;
}

bool is_unwritten(const std::byte* element, int64_t size) {
  return std::count(element, element + size, unwritten) == size;
}

// The root mean square of the finite elements that were written.
double typical_size(DType dtype, std::span<const std::byte> elements) {
  const int64_t size = size_of(dtype);
  double squares = 0;
  double count = 0;
  for (size_t at = 0; at < elements.size(); at += size) {
    const double value = load_real(dtype, &elements[at]);
    if (!std::isfinite(value * value) || is_unwritten(&elements[at], size)) continue;
    squares += value * value;
    ++count;
  }
  return std::sqrt(squares / std::max(count, 1.0));
}

bool results_agree(DType dtype, std::span<const std::byte> actual,
                   std::span<const std::byte> expected, double tolerance) {
  if (std::memcmp(actual.data(), expected.data(), expected.size()) == 0) return true;
  if (!is_float(dtype)) return false;
  const double typical = typical_size(dtype, expected);
  for (size_t at = 0, size = size_of(dtype); at < expected.size(); at += size) {
    const double a = load_real(dtype, &actual[at]);
    const double e = load_real(dtype, &expected[at]);
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (!std::isfinite(e) || !(std::abs(a - e) <= tolerance * (std::abs(e) + typical)))
      return false;
  }
  return true;
}

}  // namespace

Testbed::Area::Area(runtime::Queue& queue, View& moved) {
  int64_t before = 0;  // The elements on each side of the first.
  int64_t after = 0;
  for (int axis = 0; axis < moved.rank() && moved.size() > 0; ++axis) {
    const int64_t reach = (moved.shape[axis] - 1) * moved.strides[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const int64_t size = size_of(moved.dtype);
  const auto misalignment =
      static_cast<int64_t>(std::bit_cast<uint64_t>(moved.data) % margin_bytes);
  const int64_t first = (before * size / margin_bytes + 2) * margin_bytes + misalignment;
  bytes = first + (after + 1) * size + margin_bytes;
  // A kernel that has failed may leave launches behind it.
  const std::shared_ptr<std::byte> whole = queue.allocate(bytes);
  memory = {whole.get(), [whole, &queue](std::byte*) { queue.retire(whole); }};
  moved.data = memory.get() + first;
}

Testbed::Testbed(const runtime::Call& call, const std::vector<bool>& takes_noise, double tolerance)
    : call_(call),
      queue_(call.frame->queue()),
      tolerance_(tolerance),
      results_(call.results.begin(), call.results.end()) {
  operands_.fill({call.operands.begin(), call.operands.end()});
  for (size_t i = 0; i < takes_noise.size(); ++i) {
    if (!takes_noise[i]) continue;
    View& operand = operands_[1][i];
    const Area& area = noise_areas_.emplace_back(queue_, operand);
    queue_.upload(area.memory.get(), seeded_noise(operand.dtype, area.bytes, i).data(), area.bytes);
  }
  for (View& result : results_) result_areas_.emplace_back(queue_, result);
  call_.results = results_;
}

void Testbed::run(KernelState& kernel, std::vector<View>& operands, int64_t times) {
  call_.operands = operands;
  for (int64_t i = 0; i < times; ++i) kernel.run(call_);
  if (queue_.wait()) fail(ErrorKind::run_error, "an index is out of range");
}

std::vector<Testbed::Memory> Testbed::results_of(KernelState& kernel, std::vector<View>& operands) {
  std::vector<Memory> results;
  for (const Area& area : result_areas_) {
    queue_.upload(area.memory.get(), results.emplace_back(area.bytes, unwritten).data(),
                  area.bytes);
  }
  run(kernel, operands, 1);
  for (size_t i = 0; i < results.size(); ++i) {
    queue_.download(results[i].data(), result_areas_[i].memory.get(), result_areas_[i].bytes);
    queue_.wait();
  }
  return results;
}

void Testbed::expect_as(KernelState& kernel) {
  for (size_t i = 0; i < operands_.size(); ++i) expected_[i] = results_of(kernel, operands_[i]);
}

bool Testbed::is_right(KernelState& kernel) {
  for (size_t i = 0; i < operands_.size(); ++i) {
    const std::vector<Memory> actual = results_of(kernel, operands_[i]);
    for (size_t j = 0; j < actual.size(); ++j) {
      if (!results_agree(results_[j].dtype, actual[j], expected_[i][j], tolerance_)) return false;
    }
  }
  return true;
}

double Testbed::seconds(KernelState& kernel, double to_beat) {
  const auto time_round = [&](int64_t runs) {
    const auto start = std::chrono::steady_clock::now();
    run(kernel, operands_[0], runs);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / static_cast<double>(runs);
  };
  double least = time_round(1);
  for (int round = 0; round < timing_rounds; ++round) {
    const double runs = std::clamp(round_seconds / least, 1.0, max_runs_in_round);
    least = std::min(least, time_round(static_cast<int64_t>(runs)));
    if (least > hopeless_ratio * to_beat) break;
  }
  return least;
}

}  // namespace ringlet::gpu
