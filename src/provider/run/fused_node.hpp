// What the host calls to run a claim.
#pragma once

#include "provider/host/notice.hpp"
#include "provider/memory/device_memory.hpp"
#include "provider/partition/claims.hpp"
#include "provider/run/run_watch.hpp"

namespace ringlet::provider {

// Any number of threads may run it at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  // `node` is the host's, which lists the claim's inputs and outputs in an order of its own.
  FusedNode(Claim claim, const OrtNode& node, Notice& notice, RunWatch& watch,
            DeviceMemory* memory);

 private:
  struct Output {
    std::optional<size_t> slot;  // None if the host has no use for it.
    DType dtype = DType::undefined;
  };
  class Call;

  std::unique_ptr<Region> region_;
  Notice& notice_;
  RunWatch& watch_;
  DeviceMemory* memory_;  // Null if the session's tensors are in host memory.
  std::vector<size_t> input_slots_;
  std::vector<Output> outputs_;
};

}  // namespace ringlet::provider
