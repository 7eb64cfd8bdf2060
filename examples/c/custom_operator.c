/* Gives a model the operator com.example.Root, and runs it on each number in turn:
 * custom_operator MODEL NUMBER... */
#include <math.h>
#include <ringlet/ringlet.h>
#include <stdio.h>
#include <stdlib.h>

static void check(RingletStatus status) {
  if (status == RINGLET_OK) return;
  fprintf(stderr, "error: %s\n", ringlet_last_error());
  exit(EXIT_FAILURE);
}

/* The root of each element, of the degree that the node's attribute gives. The shape rule has
 * settled the tensors' types and shapes, but any attribute is up to the model. */
static RingletStatus compute_root(void* context, RingletInvocation* invocation) {
  const DLTensor* degree = ringlet_invocation_attribute(invocation, "degree");
  if (degree == NULL || degree->dtype.code != kDLInt || degree->dtype.bits != 64 ||
      degree->ndim != 0) {
    return ringlet_invocation_fail(invocation, "the degree must be an integer");
  }
  const float power = 1 / (float)*(const int64_t*)degree->data;
  const float* x = invocation->inputs[0].data;
  float* y = invocation->outputs[0].data;
  for (int64_t i = 0; i < invocation->inputs[0].shape[0]; ++i) {
    if (x[i] < 0) return ringlet_invocation_fail(invocation, "a negative number has no root");
    y[i] = powf(x[i], power);
  }
  (void)context;
  return RINGLET_OK;
}

int main(int count, char** words) {
  if (count < 3) {
    fprintf(stderr, "usage: custom_operator MODEL NUMBER...\n");
    return 2;
  }

  RingletOptions* options;
  RingletModel* model;
  check(ringlet_options_create(&options));
  check(ringlet_options_add_callback(options, "com.example", "Root", "float32[n] -> float32[n]",
                                     compute_root, NULL, NULL));
  check(ringlet_model_load_file(words[1], options, &model));
  ringlet_options_free(options);

  float x;
  int64_t shape[] = {1};
  const DLTensor input = {.data = &x,
                          .device = {kDLCPU, 0},
                          .ndim = 1,
                          .dtype = ringlet_dtype("float32"),
                          .shape = shape};
  RingletCall* call;
  check(ringlet_call_create(model, &call));
  check(ringlet_call_set_input(call, 0, ringlet_tensor(&input)));
  for (int i = 2; i < count; ++i) {
    x = strtof(words[i], NULL);
    if (ringlet_call_run(call) != RINGLET_OK) {
      printf("%s\n", ringlet_last_error());
      continue;
    }
    const DLTensor* y = ringlet_result_value(ringlet_call_output(call, 0)).tensors;
    printf("%g\n", *(const float*)y->data);
  }

  ringlet_call_free(call);
  ringlet_model_free(model);
  return EXIT_SUCCESS;
}
