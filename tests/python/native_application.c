// An application of ONNX Runtime's C interface, which knows nothing of Ringlet. It does what each
// of its words says, in turn. With LOOKED_UP it loads that library itself, and is otherwise linked.
//
// It is also a plugin provider, PretendExecutionProvider, which starts but takes no nodes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi* ort;
static OrtEnv* env;
static OrtSessionOptions* options;
static OrtSession* session;
static OrtMemoryInfo* memory;
static const char* const input_name = "shape";
static const char* const output_name = "y";
static sem_t finished;

#ifdef LOOKED_UP
#define EXPORTED(name) ((__typeof__(&name))dlsym(dlopen(getenv(LOOKED_UP), RTLD_NOW), #name))
#else
#define EXPORTED(name) name
#endif
OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options, int use_arena);

static int failed(OrtStatus* status) {
  if (status != NULL) printf("error: %.*s\n", 400, ort->GetErrorMessage(status));
  return status != NULL;
}

static void show(OrtValue* output) {
  float* y = NULL;
  if (!failed(ort->GetTensorMutableData(output, (void**)&y))) printf("%g\n", y[0]);
}

static void finish(void* unused, OrtValue** outputs, size_t count, OrtStatus* status) {
  if (!failed(status)) show(outputs[0]);
  sem_post(&finished);
}

// The input is a shape of so many ones, or for 0 one that cannot fit.
static void run(const char* form, int64_t rank) {
  int64_t shape[1000];
  for (int i = 0; i < 1000; ++i) shape[i] = rank == 0 ? 5 : 1;
  const int64_t length = rank == 0 ? 1 : rank;
  OrtValue* input = NULL;
  OrtValue* output = NULL;
  failed(ort->CreateTensorWithDataAsOrtValue(memory, shape, length * 8, &length, 1,
                                             ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &input));
  const OrtValue* const* inputs = (const OrtValue* const*)&input;
  if (strcmp(form, "run") == 0) {
    if (failed(ort->Run(session, NULL, &input_name, inputs, 1, &output_name, 1, &output))) return;
    show(output);
  } else if (strcmp(form, "async") == 0) {
    sem_init(&finished, 0, 0);
    failed(ort->RunAsync(session, NULL, &input_name, inputs, 1, &output_name, 1, &output, finish,
                         NULL));
    sem_wait(&finished);
  } else {
    OrtIoBinding* binding = NULL;
    OrtAllocator* allocator = NULL;
    OrtValue** outputs = NULL;
    size_t count = 0;
    failed(ort->GetAllocatorWithDefaultOptions(&allocator));
    failed(ort->CreateIoBinding(session, &binding));
    failed(ort->BindInput(binding, input_name, input));
    failed(ort->BindOutputToDevice(binding, output_name, memory));
    if (failed(ort->RunWithBinding(session, NULL, binding))) return;
    if (!failed(ort->GetBoundOutputValues(binding, allocator, &outputs, &count))) show(outputs[0]);
    ort->ReleaseIoBinding(binding);
  }
}

// The bytes are wiped once the session is made.
static void open_bytes(const char* path) {
  static char bytes[1 << 16];
  FILE* file = fopen(path, "rb");
  const size_t size = fread(bytes, 1, sizeof(bytes), file);
  fclose(file);
  failed(ort->CreateSessionFromArray(env, bytes, size, options, &session));
  memset(bytes, 0, sizeof(bytes));
}

static void append_plugin(const char* path) {
  const char* name = strstr(path, "libringlet") ? "RingletExecutionProvider" : "Pretend";
  const OrtEpDevice* const* devices = NULL;
  size_t count = 0;
  failed(ort->RegisterExecutionProviderLibrary(env, name, path));
  failed(ort->GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; ++i) {
    if (strstr(ort->EpDevice_EpName(devices[i]), name) == NULL) continue;
    failed(ort->SessionOptionsAppendExecutionProvider_V2(options, env, devices + i, 1, 0, 0, 0));
  }
}

static void append_migraphx(void) {
  char** names = NULL;
  int count = 0;
  failed(ort->GetAvailableProviders(&names, &count));
  puts(names[0]);
  failed(ort->ReleaseAvailableProviders(names, count));
  const OrtMIGraphXProviderOptions settings = {.device_id = 0, .migraphx_fp16_enable = 1};
  failed(ort->SessionOptionsAppendExecutionProvider_MIGraphX(options, &settings));
}

static void start_options(void) {
  ort->ReleaseSession(session);
  session = NULL;
  ort->ReleaseSessionOptions(options);
  failed(ort->CreateSessionOptions(&options));
  failed(ort->SetIntraOpNumThreads(options, 2));
}

// Each word is VERB or VERB=VALUE.
int main(int count, char** words) {
  ort = EXPORTED(OrtGetApiBase)()->GetApi(ORT_API_VERSION);
  failed(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "application", &env));
  failed(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  start_options();
  for (int i = 1; i < count; ++i) {
    const char* verb = strtok(strdup(words[i]), "=");
    const char* value = strtok(NULL, "");
#define IS(word) (strcmp(verb, word) == 0)
    if (IS("anew")) start_options();
    if (IS("open")) failed(ort->CreateSession(env, value, options, &session));
    if (IS("bytes")) open_bytes(value);
    if (IS("run") || IS("async") || IS("bound")) run(verb, atoi(value));
    if (IS("cpu")) failed(EXPORTED(OrtSessionOptionsAppendExecutionProvider_CPU)(options, 1));
    if (IS("plugin")) append_plugin(value);
    if (IS("migraphx")) append_migraphx();
    if (IS("optimized")) failed(ort->SetOptimizedModelFilePath(options, value));
    if (IS("policy")) failed(ort->SessionOptionsSetEpSelectionPolicy(options, 0));
    if (IS("release_env")) env = (ort->ReleaseEnv(env), NULL);
    if (IS("register")) failed(ort->RegisterExecutionProviderLibrary(env, "Pretend", value));
    if (IS("shell") && system(value) != 0) return 1;
  }
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return fflush(stdout);
}

// Which library's definition comes after this one's.
void* next_definition(const char* name) {
  void* volatile found = dlsym(RTLD_NEXT, name);
  return found;
}

// The provider ----------------------------------------------------------------------------------

static const char* pretend_name(const void* self) { return "PretendExecutionProvider"; }
static const char* pretend_version(const void* self) { return "1.0.0"; }
static void* nothing(void) { return NULL; }

static OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                               size_t count, OrtEpDevice** listed, size_t room, size_t* length) {
  *length = 1;
  return ort->GetEpApi()->CreateEpDevice(factory, devices[0], NULL, NULL, listed);
}

static OrtStatus* create_provider(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                                  const OrtKeyValuePairs* const* metadata, size_t count,
                                  const OrtSessionOptions* asked, const OrtLogger* logger,
                                  OrtEp** provider) {
  static OrtEp pretend = {ORT_API_VERSION, (void*)pretend_name, (void*)nothing, (void*)nothing,
                          (void*)nothing};
  *provider = &pretend;
  puts("pretend starts");
  return NULL;
}

OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* host, const OrtLogger* logger,
                             OrtEpFactory** factories, size_t room, size_t* count) {
  static OrtEpFactory factory = {ORT_API_VERSION};
  factory.GetName = factory.GetVendor = (void*)pretend_name;
  factory.GetVersion = (void*)pretend_version;
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.GetVendorId = (void*)nothing;
  factory.ReleaseEp = (void*)nothing;
  factory.CreateAllocator = (void*)nothing;
  factory.ReleaseAllocator = (void*)nothing;
  factory.CreateDataTransfer = (void*)nothing;
  factory.IsStreamAware = (void*)nothing;
  ort = host->GetApi(ORT_API_VERSION);
  factories[0] = &factory;
  *count = 1;
  return NULL;
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) { return NULL; }
