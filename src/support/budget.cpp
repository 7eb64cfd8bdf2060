#include "support/budget.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <string>
#include <utility>

#include "support/clock.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"

namespace ringlet {
namespace {

// What it takes to keep track of a tensor, which is most of the cost of a long list of scalars.
constexpr int64_t bookkeeping_bytes = 256;
constexpr double largest_byte_size = 0x1p62;

thread_local Budget* current_budget = nullptr;
// Only a run's own thread, between jobs, may free its spare memory.
thread_local bool is_guest = false;

}  // namespace

Budget::Budget() : outer_(std::exchange(current_budget, this)) {}

Budget::Budget(int64_t bytes, double seconds) : Budget() {
  is_for_run_ = true;
  seconds_ = seconds;
  if (bytes > 0) limit_memory(bytes);
  if (seconds > 0) {
    // The coarse clock would end the run early.
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    deadline_ = now.count() + seconds;
  }
}

Budget::~Budget() { current_budget = outer_; }

Budget::Guest::Guest(Budget* host)
    : outer_(std::exchange(current_budget, host)), was_guest_(std::exchange(is_guest, true)) {}

Budget::Guest::~Guest() {
  current_budget = outer_;
  is_guest = was_guest_;
}

// One that limits nothing is not worth handing to the workers.
Budget* Budget::current() {
  Budget* budget = current_budget;
  return budget != nullptr && (budget->limits_time() || budget->limits_memory()) ? budget : nullptr;
}

void Budget::limit_memory(int64_t bytes) {
  bytes_ = bytes;
  spent_ = std::make_shared<std::atomic<int64_t>>(0);
}

Budget* Budget::of_run() {
  Budget* budget = current_budget;
  if (budget == nullptr || !budget->is_for_run_) return nullptr;
  return budget->limits_time() || budget->limits_memory() ? budget : nullptr;
}

void Budget::note_weights(int64_t bytes) {
  if (current_budget == nullptr || current_budget->is_for_run_) return;
  const int64_t weights = std::min(bytes, INT64_MAX / 2 / limits::weight_growth);
  current_budget->limit_memory(limits::compiled_bytes + limits::weight_growth * weights);
}

void Budget::check_time() {
  const Budget* budget = current_budget;
  if (budget == nullptr || !budget->limits_time()) return;
  if (coarse_seconds() < budget->deadline_) return;
  fail(ErrorKind::run_error, "the run passed its timeout of {} s", budget->seconds_);
}

bool Budget::has_room(int64_t bytes) {
  const Budget* budget = current_budget;
  return budget == nullptr || !budget->limits_memory() || bytes <= budget->bytes_ - *budget->spent_;
}

void Budget::require_room(int64_t count, int64_t bytes_each) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, bytes_each, &bytes)) bytes = INT64_MAX;
  if (has_room(bytes)) return;
  const Budget& budget = *current_budget;
  if (budget.free_spare_memory && !is_guest) budget.free_spare_memory();
  if (has_room(bytes)) return;
  if (budget.is_for_run_) {
    fail(ErrorKind::run_error,
         "the run needs more than its memory limit of {} bytes: it holds {}, and wants {} more",
         budget.bytes_, budget.spent_->load(), bytes);
  }
  fail(ErrorKind::unsupported,
       "the model's constants grow past the limit of {} bytes as it is compiled", budget.bytes_);
}

Budget::Refund Budget::charge(int64_t bytes) {
  const Budget* budget = current_budget;
  if (budget == nullptr || !budget->limits_memory()) return {nullptr, bytes};
  require_room(bytes, 1);
  *budget->spent_ += bytes + bookkeeping_bytes;
  return {budget->spent_, bytes};
}

void Budget::Refund::operator()(std::byte* memory) const {
  std::free(memory);
  if (spent) *spent -= bytes + bookkeeping_bytes;
}

void Budget::adopt(const std::shared_ptr<std::byte>& memory) const {
  auto* refund = std::get_deleter<Refund>(memory);
  if (refund == nullptr || refund->spent == spent_) return;
  refund->spent = spent_;
  *spent_ += refund->bytes + bookkeeping_bytes;
}

int64_t parse_byte_size(std::string_view text) {
  double count = -1;
  const char* const end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), end, count).ptr, end);
  std::erase(unit, ' ');
  for (char& letter : unit) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));

  const size_t prefix = unit.empty() ? std::string::npos : std::string_view("KMGT").find(unit[0]);
  if (prefix != std::string::npos) {
    count = std::ldexp(count, 10 * static_cast<int>(prefix + 1));
    unit.erase(0, unit.ends_with("IB") ? 2 : 1);
  }
  const bool is_size = count >= 0 && count <= largest_byte_size && (unit.empty() || unit == "B");
  if (!is_size) {
    fail(ErrorKind::invalid_input, "{} is not a size in bytes, such as 1000000, 512M or 2G",
         quote(text));
  }
  return static_cast<int64_t>(std::ceil(count));
}

}  // namespace ringlet
