// The provider of one session: it answers the host's questions while the session loads.
#pragma once

#include "provider/host/notice.hpp"
#include "provider/partition/placement.hpp"
#include "provider/run/run_watch.hpp"
#include "provider/run/threads.hpp"

namespace ringlet::provider {

class Provider : public OrtEp {
 public:
  Provider(const Listing& listing, DeviceMemory* memory, const OrtSessionOptions& session,
           const OrtLogger& logger);

 private:
  void offer(const OrtGraph& graph, OrtEpGraphSupportInfo& support);
  Claim take_claim(const OrtNode& fused);
  void compile(const OrtGraph& graph, const OrtNode& fused, OrtNodeComputeInfo*& computer,
               OrtNode** context);

  const OrtLogger& logger_;
  Settings settings_;
  std::shared_ptr<SessionThreads> threads_;
  std::optional<RunWatch> watch_;
  Replacements replacements_;
  SupportCheck support_check_{replacements_};
  Placement placement_;
  Notice notice_;
  int64_t saved_contexts_ = 0;

  // The last answer's, which the host compiles before it asks again, or else never.
  std::vector<Claim> claims_;
  std::unordered_map<std::string, size_t> claims_by_output_;
};

// Of the last session that this thread loaded.
const std::optional<Placement>& last_placement();

}  // namespace ringlet::provider
