#include "fuzz/target.hpp"

#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace ringlet::fuzz {
namespace {

// Of the processor's time. libFuzzer's own limit goes by the clock, and fires on a busy machine.
constexpr time_t max_seconds = 10;

void limit_time(time_t seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  std::signal(SIGPROF, [](int /*signal*/) { std::abort(); });
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

void report(std::string_view finding) {
  fmt::print(stderr, "finding: {}\n", finding);
  std::abort();
}

}  // namespace ringlet::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace ringlet;
  const auto copy = std::make_shared<const std::vector<char>>(data, data + size);
  fuzz::limit_time(fuzz::max_seconds);
  fuzz::attempt([&] { fuzz::try_input({{copy->data(), size}, copy}); });
  fuzz::limit_time(0);
  return 0;
}
