// What happened to each model, in mapped files that the report reads when the command ends.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

namespace ringlet::provider {

// As python/ringlet/_exec/ledger.py lays it out and explains it. A forked child shares it.
struct Record {
  int64_t nodes, claimed;
  std::atomic<int64_t> sessions, calls, reruns, compared, unequal, is_random;
  std::atomic<double> load_seconds, seconds, compared_seconds, cpu_load_seconds, cpu_seconds;
  double relative, absolute;
  char output[256], name[1024], reasons[1024], remarks[1024], failure[1024], cpu_failure[1024];
};

// The one that every session of such a model shares. It lasts as long as the process.
Record& record_of(const std::string& name, int64_t nodes, int64_t claimed,
                  const std::string& reasons);
void write_text(std::span<char> field, std::string_view text);  // Cuts what does not fit.

// Says why this process cannot use Ringlet at all.
void note_for_report(const char* cause) noexcept;

}  // namespace ringlet::provider
