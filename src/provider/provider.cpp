#include "provider/provider.hpp"

#include "provider/context.hpp"
#include "provider/run/fused_node.hpp"

namespace ringlet::provider {
namespace {

thread_local std::optional<Placement> latest_placement;

Provider& provider_of(OrtEp* base) { return *static_cast<Provider*>(base); }

}  // namespace

const std::optional<Placement>& last_placement() { return latest_placement; }

Provider::Provider(const Listing& listing, DeviceMemory* memory, const OrtSessionOptions& session,
                   const OrtLogger& logger)
    : OrtEp{ORT_API_VERSION}, logger_(logger), replacements_(session) {
  latest_placement.reset();
  settings_ = read_settings(session, listing, memory);
  threads_ = std::make_shared<SessionThreads>(settings_);
  settings_.options.lent_threads = threads_;
  watch_.emplace(settings_.options.timeout);
  latest_placement = placement_;  // The host asks nothing about a graph with no nodes.

  GetName = [](const OrtEp* self) noexcept {
    return static_cast<const Provider*>(self)->settings_.name;
  };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { provider_of(self).offer(*graph, *support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** computers, OrtNode** contexts) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i) {
        provider_of(self).compile(*graphs[i], *fused[i], computers[i], contexts + i);
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** computers, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(computers[i]);
  };
  // The host does not say when it has asked its last question, so a run may have to log.
  OnRunStart = [](OrtEp* self, const OrtRunOptions* options) noexcept {
    Provider& provider = provider_of(self);
    provider.watch_->begin_run(options);
    return guarded([&] {
      provider.notice_.offer_to(provider.logger_);
      if (provider.settings_.memory != nullptr) provider.settings_.memory->begin_run();
    });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool) noexcept -> OrtStatus* {
    provider_of(self).watch_->end_run();
    return nullptr;
  };
}

void Provider::offer(const OrtGraph& graph, OrtEpGraphSupportInfo& support) {
  if (settings_.is_dormant) return;
  claims_.clear();
  claims_by_output_.clear();
  GraphReader reader(graph);
  if (!is_open_to_claims(graph, reader, support_check_, settings_)) return;
  GraphView view(graph, replacements_);
  claims_ = make_claims(view, reader, support_check_, settings_);
  for (size_t index = 0; index < claims_.size(); ++index) {
    const Claim& claim = claims_[index];
    for (const std::string& output : claim.outputs) claims_by_output_[output] = index;
    const OrtNodeFusionOptions fusion{ORT_API_VERSION, claim.holds_its_constants};
    check(ort().GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(&support, claim.nodes.data(),
                                                              claim.nodes.size(), &fusion));
  }
  placement_.note_reasons(view);
  if (!view.is_main()) return;

  placement_.settle(graph, claims_);
  threads_->set_shared_with_host(!placement_.is_whole());
  latest_placement = placement_;
  notice_.post(placement_.is_whole() ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
               placement_.summary());
  if (!placement_.is_provisional()) notice_.offer_to(logger_);
}

Claim Provider::take_claim(const OrtNode& fused) {
  const Values outputs = outputs_of(fused);
  const auto found =
      claims_by_output_.find(outputs.empty() ? "" : std::string(name_of(outputs[0])));
  if (found == claims_by_output_.end()) {
    fail(ErrorKind::internal, "ONNX Runtime asks for {}, which was not claimed", title_of(fused));
  }
  return std::move(claims_[found->second]);
}

void Provider::compile(const OrtGraph& graph, const OrtNode& fused, OrtNodeComputeInfo*& computer,
                       OrtNode** context) {
  Claim claim = take_claim(fused);
  // No other provider could run it, and only from here does an error reach the caller.
  if (!claim.region) claim.region = std::make_unique<Region>(load_context(graph, settings_));
  if (settings_.writes_context) {
    *context = save_context(graph, fused, claim, saved_contexts_++, settings_);
  }
  for (const std::string& warning : claim.region->model().warnings()) {
    // The others are repairs, which the host's own providers make in silence.
    if (warning.starts_with("the model is not cached")) {
      log_line(logger_, ORT_LOGGING_LEVEL_WARNING, warning);
    }
  }
  placement_.note_compiled(claim);
  computer = new FusedNode(std::move(claim), fused, notice_, *watch_, settings_.memory);
}

}  // namespace ringlet::provider
