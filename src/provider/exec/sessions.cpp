#include "provider/exec/sessions.hpp"

#include "provider/exec/choice.hpp"
#include "provider/exec/model_source.hpp"
#include "provider/exec/watch.hpp"
#include "provider/provider.hpp"
#include "tools/profile/timing.hpp"

namespace ringlet::provider {
namespace {

constexpr const char* data_folder_key = "session.model_external_initializers_file_folder_path";

const std::string* host_unfitness = nullptr;

// One call that makes a session, in any of its forms.
struct SessionRequest {
  const OrtEnv* environment;
  GivenModel model;
  const OrtSessionOptions* options;
  OrtPrepackedWeightsContainer* packed = nullptr;

  OrtStatus* make(const OrtSessionOptions* chosen, OrtSession** session) const {
    const auto [path, bytes] = model;
    if (packed != nullptr && path != nullptr) {
      return ort().CreateSessionWithPrepackedWeightsContainer(environment, path, chosen, packed,
                                                              session);
    }
    if (packed != nullptr) {
      return ort().CreateSessionFromArrayWithPrepackedWeightsContainer(
          environment, bytes.data(), bytes.size(), chosen, packed, session);
    }
    if (path != nullptr) return ort().CreateSession(environment, path, chosen, session);
    return ort().CreateSessionFromArray(environment, bytes.data(), bytes.size(), chosen, session);
  }

  Owned<OrtSession> make(const OrtSessionOptions* chosen) const {
    OrtSession* session = nullptr;
    check(make(chosen, &session));
    return {session, ort().ReleaseSession};
  }
};

std::string name_in_report(const GivenModel& model, const OrtSession& session) {
  if (model.path != nullptr) return std::filesystem::absolute(model.path).lexically_normal();
  OrtAllocator* allocator = nullptr;
  check(ort().GetAllocatorWithDefaultOptions(&allocator));
  const auto metadata = create(ort().ReleaseModelMetadata, ort().SessionGetModelMetadata, &session);
  char* graph = nullptr;
  check(ort().ModelMetadataGetGraphName(metadata.get(), allocator, &graph));
  std::string name = fmt::format("{} ({} bytes in memory)", graph, model.bytes.size());
  allocator->Free(allocator, graph);
  return name;
}

Owned<OrtSession> make_with_ringlet(const SessionRequest& request, Choice choice) {
  if (choice.writes_model) request.make(request.options);
  const std::string data_folder = entry(config_entries(*choice.with_ringlet), data_folder_key);
  ModelSource source(choice.twin_obstacle.empty() ? request.model : GivenModel{}, data_folder);
  const tools::Stopwatch loading;
  Owned<OrtSession> session = request.make(choice.with_ringlet.get());
  const double seconds = loading.seconds();
  const std::optional<Placement>& placement = last_placement();
  if (!placement) fail(ErrorKind::run_error, "ONNX Runtime did not offer it to Ringlet");

  Record& record = record_of(name_in_report(request.model, *session), placement->total(),
                             placement->claimed(), placement->reasons());
  ++record.sessions;
  record.load_seconds += seconds;
  if (record.claimed > 0) write_text(record.remarks, choice.remarks);
  const std::shared_ptr<OrtSessionOptions> options = std::move(choice.without_ringlet);
  stand_by(*session, record,
           [source = std::move(source), options, environment = request.environment,
            obstacle = choice.twin_obstacle] {
             if (!obstacle.empty()) fail(ErrorKind::run_error, "{}", obstacle);
             return source.load_again(*environment, *options);
           });
  return session;
}

// Gives why it made none.
std::string try_with_ringlet(const SessionRequest& request, OrtSession** session) {
  if (host_unfitness != nullptr) return *host_unfitness;
  try {
    Choice choice = choose(*request.environment, request.options);
    if (!choice.obstacle.empty()) return choice.obstacle;
    *session = make_with_ringlet(request, std::move(choice)).release();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

OrtStatus* place(const SessionRequest& request, OrtSession** session) noexcept {
  *session = nullptr;
  const std::string obstacle = try_with_ringlet(request, session);
  if (*session != nullptr) return nullptr;
  // If this fails, it does so as it always has.
  if (OrtStatus* status = request.make(request.options, session)) return status;
  ort().ReleaseStatus(guarded(
      [&] { ++record_of(name_in_report(request.model, **session), 0, 0, obstacle).sessions; }));
  return nullptr;
}

GivenModel in_memory(const void* data, size_t size) {
  return {.bytes = {static_cast<const char*>(data), size}};
}

}  // namespace

void place_sessions(OrtApi& table) {
  table.CreateSession = [](const OrtEnv* environment, const char* path,
                           const OrtSessionOptions* options, OrtSession** session) noexcept {
    return place({environment, {path}, options}, session);
  };
  table.CreateSessionFromArray = [](const OrtEnv* environment, const void* data, size_t size,
                                    const OrtSessionOptions* options,
                                    OrtSession** session) noexcept {
    return place({environment, in_memory(data, size), options}, session);
  };
  table.CreateSessionWithPrepackedWeightsContainer =
      [](const OrtEnv* environment, const char* path, const OrtSessionOptions* options,
         OrtPrepackedWeightsContainer* packed, OrtSession** session) noexcept {
        return place({environment, {path}, options, packed}, session);
      };
  table.CreateSessionFromArrayWithPrepackedWeightsContainer =
      [](const OrtEnv* environment, const void* data, size_t size, const OrtSessionOptions* options,
         OrtPrepackedWeightsContainer* packed, OrtSession** session) noexcept {
        return place({environment, in_memory(data, size), options, packed}, session);
      };
}

void report_sessions(OrtApi& table, std::string reason) {
  host_unfitness = new std::string(std::move(reason));
  place_sessions(table);
}

}  // namespace ringlet::provider
