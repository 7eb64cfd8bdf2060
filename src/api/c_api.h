/* The C interface of libringlet, through which the Python module reaches it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Bytes that need not end in a zero. */
typedef struct {
  const char* data;
  size_t size;
} RingletText;

typedef enum {
  RINGLET_OK,
  RINGLET_INVALID_MODEL,
  RINGLET_UNSUPPORTED,
  RINGLET_INVALID_INPUT,
  RINGLET_RUN_ERROR,
  RINGLET_CANCELLED,
  RINGLET_INTERNAL,
} RingletStatus;

/* The message of this thread's latest failure. It lasts until the next one. */
RingletText ringlet_last_error(void);

/* Values --------------------------------------------------------------------------------------- */

/* Element types are numbered as in ONNX. This gives NumPy's name for one, or no text past the last.
   A type of under 8 bits takes a whole byte, and a string is a RingletText. */
RingletText ringlet_dtype_name(int32_t dtype);
size_t ringlet_dtype_size(int32_t dtype);

/* A share in the ownership of a tensor's elements. */
typedef struct RingletMemory RingletMemory;
RingletMemory* ringlet_memory_share(const RingletMemory* memory); /* Null if out of memory. */
void ringlet_memory_free(RingletMemory* memory);

typedef struct {
  int32_t dtype;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null means row-major. */
  void* data;
  const RingletMemory* memory; /* Set on outputs. Share it to keep the elements. */
} RingletTensor;

typedef enum { RINGLET_ABSENT, RINGLET_TENSOR, RINGLET_SEQUENCE } RingletKind;

typedef struct {
  RingletKind kind;
  size_t count;
  const RingletTensor* tensors;
} RingletValue;

/* Models --------------------------------------------------------------------------------------- */

typedef struct {
  const char* target;
  const char* precision;
  int32_t threads; /* Zero takes every available core. */
  bool strict;
} RingletOptions;

typedef struct {
  int64_t extent; /* Negative if it is not fixed. */
  RingletText name;
} RingletDimension;

typedef struct {
  RingletText name;
  int32_t dtype;
  int32_t rank; /* Negative if no shape is declared. */
  const RingletDimension* shape;
  bool is_sequence;
  bool is_optional;
  bool has_default;
} RingletPort;

typedef struct {
  RingletText key;
  RingletText value;
} RingletProperty;

typedef struct {
  size_t input_count;
  const RingletPort* inputs;
  size_t output_count;
  const RingletPort* outputs;
  size_t metadata_count;
  const RingletProperty* metadata;
  size_t warning_count;
  const RingletText* warnings;
  int32_t threads;
} RingletDescription;

/* Any number of threads may run one model at once. */
typedef struct RingletModel RingletModel;

RingletStatus ringlet_load_file(const char* path, const RingletOptions* options,
                                RingletModel** model);
/* Copies the bytes. */
RingletStatus ringlet_load_bytes(RingletText bytes, const RingletOptions* options,
                                 RingletModel** model);
void ringlet_model_free(RingletModel* model);

/* The description lasts as long as the model. */
const RingletDescription* ringlet_model_describe(const RingletModel* model);
RingletStatus ringlet_model_find_input(const RingletModel* model, RingletText name, size_t* index);
int64_t ringlet_model_late_compilations(const RingletModel* model);

/* Runs ----------------------------------------------------------------------------------------- */

typedef struct RingletOutputs RingletOutputs;

/* Takes one value for each input, and only reads them. Unless it is null, `interrupted` is called
   with `context` on this thread every few hundred loop iterations, and true cancels the run. */
RingletStatus ringlet_run(const RingletModel* model, const RingletValue* inputs,
                          bool (*interrupted)(void*), void* context, RingletOutputs** outputs);
/* One value for each output. The tensors are row-major, and share memory with nothing. */
const RingletValue* ringlet_outputs_values(const RingletOutputs* outputs);
void ringlet_outputs_free(RingletOutputs* outputs);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
