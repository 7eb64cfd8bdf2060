// profiled_run LIBRINGLET MODEL PREFIX: profiles one run of an endless model that has no inputs,
// until its timeout. ONNX Runtime's Python cannot ask for the profile of a single run.
#include <onnxruntime_c_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// The function that follows those of the pinned header, whose version is 24.
static_assert(ORT_API_VERSION == 24, "a later header declares RunOptionsEnableProfiling itself");
struct Api : OrtApi {
  OrtStatus* (*RunOptionsEnableProfiling)(OrtRunOptions* options, const char* prefix);
};

int main(int /*count*/, char** words) {
  const Api& ort = *static_cast<const Api*>(OrtGetApiBase()->GetApi(25));
  const auto check = [&](OrtStatus* status) {
    if (status == nullptr) return;
    std::puts(ort.GetErrorMessage(status));
    std::fflush(stdout);
    std::_Exit(1);
  };
  const char* name = "RingletExecutionProvider";
  OrtEnv* environment = nullptr;
  check(ort.CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &environment));
  check(ort.RegisterExecutionProviderLibrary(environment, name, words[1]));
  const OrtEpDevice* const* device = nullptr;
  size_t device_count = 0;
  check(ort.GetEpDevices(environment, &device, &device_count));
  while (std::strcmp(ort.EpDevice_EpName(*device), name) != 0) ++device;

  OrtSessionOptions* options = nullptr;
  check(ort.CreateSessionOptions(&options));
  const char* key = "timeout";
  const char* seconds = "0.3";
  check(ort.SessionOptionsAppendExecutionProvider_V2(options, environment, device, 1, &key,
                                                     &seconds, 1));
  OrtSession* session = nullptr;
  check(ort.CreateSession(environment, words[2], options, &session));

  OrtRunOptions* run_options = nullptr;
  check(ort.CreateRunOptions(&run_options));
  check(ort.RunOptionsEnableProfiling(run_options, words[3]));
  const char* output = "y";
  OrtValue* result = nullptr;
  check(ort.Run(session, run_options, nullptr, nullptr, 0, &output, 1, &result));
}
