// A line that is logged at most once, by the first logger that wants its level.
//
// From Python a provider is given the process's logger, and sees the session's only while running.
#pragma once

#include <atomic>
#include <string>

#include "provider/host/ort.hpp"

namespace ringlet::provider {

class Notice {
 public:
  void post(OrtLoggingLevel level, std::string line);  // Replaces any that is waiting.
  void offer_to(const OrtLogger& logger);
  // The last offer.
  void offer_to_session(const OrtKernelContext& context);

 private:
  std::atomic<bool> is_waiting_ = false;
  OrtLoggingLevel level_ = ORT_LOGGING_LEVEL_INFO;
  std::string line_;
};

void log_line(const OrtLogger& logger, OrtLoggingLevel level, const std::string& line);

}  // namespace ringlet::provider
