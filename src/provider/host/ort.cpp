#include "provider/host/ort.hpp"

#include <atomic>
#include <charconv>

namespace ringlet::provider {
namespace {

// Before this, the values that a body captures never reach a fused node.
constexpr std::pair oldest_host{1, 27};

std::atomic<const OrtApi*> host_api;

std::pair<int, int> parse_version(std::string_view text) {
  std::pair version{0, 0};
  const char* end = text.data() + text.size();
  const char* dot = std::from_chars(text.data(), end, version.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.second);
  return version;
}

// Never ORT_EP_FAIL. After that, Python loads the model's path again on the CPU provider, and so
// may go on with a newer file than the session was made from.
OrtErrorCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_model: return ORT_INVALID_GRAPH;
    case ErrorKind::unsupported: return ORT_NOT_IMPLEMENTED;
    case ErrorKind::invalid_input:
    case ErrorKind::run_error: return ORT_INVALID_ARGUMENT;
    default: return ORT_FAIL;
  }
}

}  // namespace

std::string unfitness_of(const OrtApiBase& base) {
  const std::string_view version = base.GetVersionString();
  if (parse_version(version) >= oldest_host) return {};
  return fmt::format("{} needs ONNX Runtime {}.{} or later, but this is {}", provider_name,
                     oldest_host.first, oldest_host.second, version);
}

// A host is known by a function that `ringlet exec` does not replace.
bool adopt_host(const OrtApiBase& base) {
  static const auto first = [&] {
    host_api = base.GetApi(unfitness_of(base).empty() ? ORT_API_VERSION : 1);
    return base.GetVersionString;
  }();
  return first == base.GetVersionString;
}

OrtStatus* meet_host(const OrtApiBase& base) {
  std::string refusal = unfitness_of(base);
  if (refusal.empty() && !adopt_host(base)) {
    refusal = fmt::format("{} already serves another copy of ONNX Runtime in this process",
                          provider_name);
  }
  return refusal.empty() ? nullptr : base.GetApi(1)->CreateStatus(ORT_FAIL, refusal.c_str());
}

const OrtApi& ort() { return *host_api.load(std::memory_order_relaxed); }

void raise_status(OrtStatus* status) {
  const Owned<OrtStatus> owned(status, ort().ReleaseStatus);
  throw HostError(ort().GetErrorCode(status), ort().GetErrorMessage(status));
}

OrtStatus* status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const HostError& error) {
    return ort().CreateStatus(error.code(), error.what());
  } catch (const Error& error) {
    return ort().CreateStatus(code_of(error.kind()), error.what());
  } catch (const std::exception& error) {
    return ort().CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return ort().CreateStatus(ORT_FAIL, "Ringlet failed for an unknown reason");
  }
}

}  // namespace ringlet::provider
