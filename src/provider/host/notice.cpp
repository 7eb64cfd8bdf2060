#include "provider/host/notice.hpp"

namespace ringlet::provider {

void Notice::post(OrtLoggingLevel level, std::string line) {
  level_ = level;
  line_ = std::move(line);
  is_waiting_ = true;
}

void Notice::offer_to(const OrtLogger& logger) {
  if (!is_waiting_ || level_ < ask(ort().Logger_GetLoggingSeverityLevel, &logger)) return;
  if (is_waiting_.exchange(false)) log_line(logger, level_, line_);
}

void Notice::offer_to_session(const OrtKernelContext& context) {
  if (!is_waiting_ || !is_waiting_.exchange(false)) return;
  log_line(*ask(ort().KernelContext_GetLogger, &context), level_, line_);
}

void log_line(const OrtLogger& logger, OrtLoggingLevel level, const std::string& line) {
  check(ort().Logger_LogMessage(&logger, level, line.c_str(), "ringlet", 0, provider_name));
}

}  // namespace ringlet::provider
