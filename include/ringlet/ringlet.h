/* Ringlet's C interface. A program compiled against it works with every later libringlet.
 *
 * - Later releases only add: functions, option keys, statuses, kinds, and members at the end of
 *   RingletPort and RingletInvocation. No other struct here will change.
 * - A function that can fail returns a status, and ringlet_last_error() then says why. If it was
 *   to make a handle, that is null.
 * - Each handle has a function that frees it, and accepts null. They may be freed in any order.
 */
#ifndef RINGLET_RINGLET_H
#define RINGLET_RINGLET_H

/* NOLINTBEGIN(modernize-deprecated-headers): this is C. */
#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
/* NOLINTEND(modernize-deprecated-headers) */

#if DLPACK_MAJOR_VERSION != 1
#error "Ringlet needs DLPack 1, but another dlpack.h comes before its own on the include path"
#endif

/* Goes up by one with each release that adds to this file. */
#define RINGLET_API_VERSION 4

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Those of the library that is loaded: a release such as "0.1.0", and its RINGLET_API_VERSION. */
const char* ringlet_version(void);
int32_t ringlet_api_version(void);

/* Errors --------------------------------------------------------------------------------------- */

typedef int32_t RingletStatus;
enum {
  RINGLET_OK = 0,
  RINGLET_INVALID_MODEL = 1, /* The file cannot be read, or the model breaks ONNX's rules. */
  RINGLET_UNSUPPORTED = 2,   /* The request is valid, but Ringlet cannot meet it. */
  RINGLET_INVALID_INPUT = 3, /* A value, an option or another argument does not fit. */
  RINGLET_RUN_ERROR = 4,     /* The model failed on these inputs. It can be run again. */
  RINGLET_CANCELLED = 5,
  RINGLET_INTERNAL = 6 /* A fault in Ringlet. */
};

/* The message of this thread's latest failure. It lasts until the next one. */
const char* ringlet_last_error(void);

/* Values --------------------------------------------------------------------------------------- */

/* Bytes that may include zeros. Those that describe a model are followed by a zero as well. */
typedef struct {
  const char* data;
  size_t size;
} RingletText;

/* Converts between element types and NumPy's names for them, such as "float32", "bfloat16" and
 * "int4". A "string" is a kDLOpaqueHandle that is a RingletText. For a type that Ringlet lacks,
 * the name is null, or the type has no bits. */
const char* ringlet_dtype_name(DLDataType dtype);
DLDataType ringlet_dtype(const char* name);

typedef int32_t RingletKind;
enum { RINGLET_ABSENT = 0, RINGLET_TENSOR = 1, RINGLET_SEQUENCE = 2 };

/* What a model takes or gives. It owns nothing, and all zeros is an absent optional.
 *
 * A tensor may have any strides, or null for row-major, and any alignment. An element of under 8
 * bits takes the low bits of a whole byte, so `flags` must then say IS_SUBBYTE_TYPE_PADDED.
 * An input of numbers may be on the model's GPU. It must then be aligned to an element, and be
 * ready for the default stream. */
typedef struct {
  RingletKind kind;
  size_t count;
  const DLTensor* tensors;
  uint64_t flags; /* DLPACK_FLAG_BITMASK_..., for all of the tensors. */
} RingletValue;

static inline RingletValue ringlet_tensor(const DLTensor* tensor) {
  const RingletValue value = {RINGLET_TENSOR, 1, tensor, 0};
  return value;
}

static inline RingletValue ringlet_sequence(const DLTensor* tensors, size_t count) {
  const RingletValue value = {RINGLET_SEQUENCE, count, tensors, 0};
  return value;
}

/* Copies a tensor of numbers from a GPU into row-major host memory, and waits for that. */
RingletStatus ringlet_copy_to_host(RingletValue tensor, void* host);

/* A value that Ringlet made. Unless the caller bound it, it is row-major and shares its memory
 * with nothing. */
typedef struct RingletResult RingletResult;

/* The view lasts as long as the result. */
RingletValue ringlet_result_value(const RingletResult* result);
/* Keeps one of the result's tensors alive, with no copy, until its deleter is called. */
RingletStatus ringlet_result_export(const RingletResult* result, size_t item,
                                    DLManagedTensorVersioned** tensor);
/* Only for a result from ringlet_stream_state(). */
void ringlet_result_free(RingletResult* result);

/* Runtimes ------------------------------------------------------------------------------------- */

/* Worker threads. All the models of a process share one runtime, but for those that are given
 * another. Runs that are under way together share its threads equally. */
typedef struct RingletRuntime RingletRuntime;

/* `threads` includes the callers'. Zero takes every available core. */
RingletStatus ringlet_runtime_create(int32_t threads, RingletRuntime** runtime);
int32_t ringlet_runtime_threads(const RingletRuntime* runtime);
void ringlet_runtime_free(RingletRuntime* runtime);

/* Options -------------------------------------------------------------------------------------- */

typedef struct RingletOptions RingletOptions;

RingletStatus ringlet_options_create(RingletOptions** options);
/* The keys are those of docs/options.md, such as "threads" and "memory_limit". A switch is "0" or
 * "1". A run that passes a limit ends with RINGLET_RUN_ERROR. */
RingletStatus ringlet_options_set(RingletOptions* options, const char* key, const char* value);
/* Null is the runtime that the process shares. */
void ringlet_options_set_runtime(RingletOptions* options, const RingletRuntime* runtime);
void ringlet_options_free(RingletOptions* options);

/* Custom operators ----------------------------------------------------------------------------- */

/* A model may use those that its options had when it was loaded. Each comes before any other
 * operator of its domain and name. */

/* Takes a serialised FunctionProto, which is copied. Its calls are inlined. */
RingletStatus ringlet_options_add_function(RingletOptions* options, const void* data, size_t size);

typedef struct {
  RingletText name;
  DLTensor value; /* Unless it is a tensor: int64, float32 or string, of rank 1 if it is a list. */
  bool is_tensor;
} RingletAttribute;

/* One run of one node. It and all that it points to last until the callback returns. There is a
 * tensor for each input and output of the shape rule, row-major and in host memory. */
typedef struct {
  size_t input_count;
  const DLTensor* inputs; /* Only to be read. One that is left out has a type with no bits. */
  size_t output_count;
  /* Zeros, to be written over. One that holds strings, or whose shape the rule leaves open, has no
   * data and must be set. What is open, an extent or the rank, is -1. */
  const DLTensor* outputs;
  size_t attribute_count;
  const RingletAttribute* attributes;
} RingletInvocation;

/* Called on the thread that runs the model, and so perhaps by several at once. Any status but
 * RINGLET_OK ends the run: with RINGLET_CANCELLED if it is that, or else RINGLET_RUN_ERROR. */
typedef RingletStatus (*RingletCompute)(void* context, RingletInvocation* invocation);
typedef void (*RingletRelease)(void* context);

/* A shape rule looks like "T[..., n], T[n, m] -> T[..., m]": see docs/custom-operators.md. Unless
 * it is null, `release` is called once, when nothing can call `compute` any more or if this fails.
 */
RingletStatus ringlet_options_add_callback(RingletOptions* options, const char* domain,
                                           const char* op_type, const char* shape_rule,
                                           RingletCompute compute, void* context,
                                           RingletRelease release);

/* Null if the node has no such attribute. */
const DLTensor* ringlet_invocation_attribute(const RingletInvocation* invocation, const char* name);
/* Copies a tensor from host memory, in place of what `outputs` has. */
RingletStatus ringlet_invocation_set_output(RingletInvocation* invocation, size_t output,
                                            RingletValue tensor);
/* Fails the run with this message, and gives a status for the callback to return. */
RingletStatus ringlet_invocation_fail(RingletInvocation* invocation, const char* message);

/* Models --------------------------------------------------------------------------------------- */

/* Compiled once, for every input size. Any number of threads may use it at once. What its
 * functions point to lasts as long as the handle. */
typedef struct RingletModel RingletModel;

/* Each takes an ONNX model or a .ringlet file. `options` may be null. The bytes are copied. */
RingletStatus ringlet_model_load_file(const char* path, const RingletOptions* options,
                                      RingletModel** model);
RingletStatus ringlet_model_load_bytes(const void* data, size_t size, const RingletOptions* options,
                                       RingletModel** model);
void ringlet_model_free(RingletModel* model);

/* Frees the working memory that no run is using. Later runs allocate it again. */
void ringlet_model_trim(const RingletModel* model);

/* Each gives a .ringlet file, which stands alone. `write` is called on this thread with each piece
 * in turn, and may return false to cancel. */
typedef bool (*RingletWrite)(void* context, const void* data, size_t size);
RingletStatus ringlet_model_save(const RingletModel* model, const char* path);
RingletStatus ringlet_model_write(const RingletModel* model, RingletWrite write, void* context);

typedef struct {
  int64_t extent;   /* Negative if it is not fixed. */
  RingletText name; /* May be empty. */
} RingletDimension;

/* An input or an output, as the model declares it. Never copy one or step from one to the next. */
typedef struct {
  RingletText name;
  RingletKind kind; /* RINGLET_ABSENT if none is declared. */
  DLDataType dtype; /* Has no bits if none is declared. */
  int32_t rank;     /* Negative if no shape is declared. */
  const RingletDimension* shape;
  bool is_optional;
  bool has_default; /* An initializer stands in if the input is left out. */
  /* Has no bits unless this is a map, or a sequence of maps. Either is given as a sequence of two
   * tensors: the keys [n], of this type, and the values, which `dtype` and `shape` describe. Those
   * are [n] for one map, and [maps, n] for several, which share their keys. */
  DLDataType key_dtype;
} RingletPort;

size_t ringlet_model_input_count(const RingletModel* model);
size_t ringlet_model_output_count(const RingletModel* model);
/* Null past the last. */
const RingletPort* ringlet_model_input(const RingletModel* model, size_t index);
const RingletPort* ringlet_model_output(const RingletModel* model, size_t index);
RingletStatus ringlet_model_find_input(const RingletModel* model, const char* name, size_t* index);
RingletStatus ringlet_model_find_output(const RingletModel* model, const char* name, size_t* index);

typedef struct {
  RingletText key;
  RingletText value;
} RingletProperty;

/* The model's own key-value pairs. */
const RingletProperty* ringlet_model_metadata(const RingletModel* model, size_t* count);
/* One for each kind of repair that the model needed, and one if the cache could not be used. */
const RingletText* ringlet_model_warnings(const RingletModel* model, size_t* count);
/* How many threads a run may use. */
int32_t ringlet_model_threads(const RingletModel* model);
/* As it was asked for, or else as the .ringlet file was saved, or else "f32". */
const char* ringlet_model_precision(const RingletModel* model);
/* Whether compiling was spared, by a .ringlet file or by the cache. */
bool ringlet_model_was_precompiled(const RingletModel* model);
/* How often a part had to be compiled during a run, as when a rank depends on data. */
int64_t ringlet_model_late_compilations(const RingletModel* model);

/* Calls ---------------------------------------------------------------------------------------- */

/* The arguments and results of a run. What is set stays set, so a call can be run again and
 * again. It is for one thread at a time, so give each thread its own. */
typedef struct RingletCall RingletCall;

RingletStatus ringlet_call_create(const RingletModel* model, RingletCall** call);
void ringlet_call_free(RingletCall* call);

/* The description is copied. The elements are read where they lie by each run, and never written.
 * Every input starts absent. */
RingletStatus ringlet_call_set_input(RingletCall* call, size_t input, RingletValue value);

/* Has runs write an output into the caller's tensor of numbers, whose type and shape must be
 * exactly the output's. It may overlap an input, which is read first, but not another output. After
 * a run that fails its elements are unspecified. An absent value removes the binding. */
RingletStatus ringlet_call_bind_output(RingletCall* call, size_t output, RingletValue value);

/* Keeps only these outputs and the bound ones, gives the rest as absent, and skips the steps that
 * only those need. Null keeps all. */
RingletStatus ringlet_call_select_outputs(RingletCall* call, const size_t* outputs, size_t count);

/* With a GPU target, has runs leave each output of numbers on the device, unless it is bound. A run
 * has finished there by the time that it returns. Other targets ignore this. */
void ringlet_call_keep_on_device(RingletCall* call, bool keep);

/* Unless `seconds` is zero, it stands in for the model's "timeout". */
void ringlet_call_set_timeout(RingletCall* call, double seconds);

/* Forgets the inputs, the bindings, the selection, keep_on_device, the timeout and the results. */
void ringlet_call_clear(RingletCall* call);

RingletStatus ringlet_call_run(RingletCall* call);

/* The end of a run that may still be under way on its device. Any thread may use it. */
typedef struct RingletEvent RingletEvent;

/* Runs the call in its turn on `device_stream`, a cudaStream_t or hipStream_t of the model's
 * device, and returns without waiting for the device. Null is the default stream. The outputs stay
 * on the device, and later work on that stream may read them. Inputs on the device must hold still
 * until the event has passed, and those on the host only until this returns.
 *
 * It waits after all for what the host needs, such as a size that the device computes or an output
 * that is bound to host memory, and on OpenCL, where the stream must be null. An error that the
 * device finds, such as a bad index, comes from ringlet_event_wait(). */
RingletStatus ringlet_call_enqueue(RingletCall* call, void* device_stream, RingletEvent** event);
bool ringlet_event_has_passed(const RingletEvent* event);
/* Gives the run's status, each time that it is called. Only then may the host read an output. */
RingletStatus ringlet_event_wait(const RingletEvent* event);
/* Has another stream's later work come after the run. Keep an output until that work is done. */
RingletStatus ringlet_event_precede(const RingletEvent* event, void* device_stream);
void ringlet_event_free(RingletEvent* event);

/* Null past the last. A result lasts until the call is cleared or freed, or its next run has
 * succeeded, so it may be an input of that run. */
const RingletResult* ringlet_call_output(const RingletCall* call, size_t output);

/* Any thread, or a signal handler, may cancel. The current run ends at its next loop iteration,
 * or within 20 ms between operators, and later runs do not start, until the call is resumed. */
void ringlet_call_cancel(RingletCall* call);
void ringlet_call_resume(RingletCall* call);

/* Unless it is null, `interrupted` is called on the running thread every few hundred loop
 * iterations and every 20 ms, and true cancels that run. */
typedef bool (*RingletInterrupted)(void* context);
void ringlet_call_set_interrupt(RingletCall* call, RingletInterrupted interrupted, void* context);

/* One look at an inner value. It and all that it points to last until the callback returns. */
typedef struct {
  RingletText name;
  RingletText place;         /* Its node and the bodies around that, in words. */
  const int64_t* iterations; /* One for each loop around it, outermost first. */
  size_t iteration_count;
  const RingletResult* value;
} RingletSighting;

/* Runs the model in parts, far more slowly than ringlet_call_run(), and calls `seen` on this thread
 * each time that one of the named values is computed, until it returns false. A `*` in a name
 * matches any text. Of the call it uses the inputs, which are in host memory, and cancellation. */
typedef bool (*RingletWatch)(void* context, const RingletSighting* sighting);
RingletStatus ringlet_call_watch(RingletCall* call, const char* const* names, size_t count,
                                 RingletWatch seen, void* context);

/* Streams -------------------------------------------------------------------------------------- */

/* Runs a model again and again, with some outputs fed back as the next run's inputs. While it is
 * running, any other use of it fails. */
typedef struct RingletStream RingletStream;

/* A `*` in `output` matches any text, and stands for that text in `input`. */
typedef struct {
  const char* output;
  const char* input;
} RingletFeedback;

/* `initial` is null, or has a value for each of the model's inputs, absent unless it is fed back.
 * Those values are copied. */
RingletStatus ringlet_stream_create(const RingletModel* model, const RingletFeedback* feedback,
                                    size_t count, const RingletValue* initial,
                                    RingletStream** stream);
/* The fork goes on from the same state, independently. */
RingletStatus ringlet_stream_fork(const RingletStream* stream, RingletStream** fork);
void ringlet_stream_free(RingletStream* stream);

typedef struct {
  size_t output;
  size_t input;
} RingletLink;

/* What the patterns matched. It lasts as long as the stream. */
const RingletLink* ringlet_stream_links(const RingletStream* stream, size_t* count);

/* As ringlet_call_run(), but a fed-back input may be left out, and a fed-back output is absent.
 * A merged decoder's placeholder, a constant with no elements that a branch returns, leaves its
 * input unchanged. A run that fails leaves them all so. */
RingletStatus ringlet_stream_run(RingletStream* stream, RingletCall* call);

/* Each copies what a fed-back input will be in the next run. */
RingletStatus ringlet_stream_state(const RingletStream* stream, size_t input,
                                   RingletResult** state);
RingletStatus ringlet_stream_set_state(RingletStream* stream, size_t input, RingletValue state);
/* Takes back the last `count` positions that runs wrote to the KV caches. It fails, and changes
 * nothing, if a state has been replaced since then, as a recurrent one is in every run. */
RingletStatus ringlet_stream_rewind(RingletStream* stream, int64_t count);
/* Makes sequence i of each state, on its first axis, what sequence rows[i] was. `other` is null, or
 * a stream of the same model whose sequences are numbered after this one's. The shorter KV caches
 * are then padded with zeros. */
RingletStatus ringlet_stream_select(RingletStream* stream, const int64_t* rows, size_t count,
                                    const RingletStream* other);
/* Goes back to the initial values. */
RingletStatus ringlet_stream_reset(RingletStream* stream);

/* Tools ---------------------------------------------------------------------------------------- */

/* What a tool is asked to do. Wherever a tool takes settings, null stands for the defaults. */
typedef struct RingletSettings RingletSettings;

RingletStatus ringlet_settings_create(RingletSettings** settings);
/* The keys are the command's flags, as docs/c.md lists them, such as "rtol" and "dim". */
RingletStatus ringlet_settings_set(RingletSettings* settings, const char* key, const char* value);
/* Copies a value, which is in host memory. The tools fill in each input that is needed and not
 * given. */
RingletStatus ringlet_settings_set_input(RingletSettings* settings, const char* name,
                                         RingletValue value);
/* As for a call. True ends the tool with RINGLET_CANCELLED. */
void ringlet_settings_set_interrupt(RingletSettings* settings, RingletInterrupted interrupted,
                                    void* context);
void ringlet_settings_free(RingletSettings* settings);

/* What a tool found. A mismatch is a finding, and not a failure. */
typedef struct RingletReport RingletReport;

/* Each does what the command of that name does. */
RingletStatus ringlet_verify(const RingletModel* model, const RingletSettings* settings,
                             RingletReport** report);
RingletStatus ringlet_reduce(const RingletModel* model, const char* folder,
                             const RingletSettings* settings, RingletReport** report);
RingletStatus ringlet_profile(const RingletModel* model, const RingletSettings* settings,
                              RingletReport** report);
RingletStatus ringlet_repair(const char* path, const char* output, const RingletSettings* settings,
                             RingletReport** report);
/* Takes a model's file, a folder with data sets, or a folder of such folders. A model that does not
 * load or run is a finding too. `options` may be null. */
RingletStatus ringlet_verify_path(const char* path, const RingletOptions* options,
                                  const RingletSettings* settings, RingletReport** report);

/* These three say how a model is driven. docs/c.md describes their JSON. */
/* The axes along which runs may be merged, if their rows are proved to be independent. */
RingletStatus ringlet_find_batch(const RingletModel* model, const RingletSettings* settings,
                                 RingletReport** report);
/* The states of a text decoder, if the model is one. */
RingletStatus ringlet_find_decoder(const RingletModel* model, const RingletSettings* settings,
                                   RingletReport** report);
/* The inputs that the tools would run it on, which ringlet_report_input() gives. */
RingletStatus ringlet_fill_inputs(const RingletModel* model, const RingletSettings* settings,
                                  RingletReport** report);
/* Null past the last. It lasts as long as the report. */
const RingletResult* ringlet_report_input(const RingletReport* report, size_t index);

/* What the command prints with --json and without. The JSON also has the lists "notes" and
 * "warnings". Both last as long as the report. */
const char* ringlet_report_json(const RingletReport* report);
const char* ringlet_report_text(const RingletReport* report);
/* Only for a profile. The trace runs the model once more. Neither writes over a file that was read.
 */
RingletStatus ringlet_report_write_html(const RingletReport* report, const char* path);
RingletStatus ringlet_report_write_trace(const RingletReport* report, const char* path);
void ringlet_report_free(RingletReport* report);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
