/* Gives a model one row of numbers, and prints its float32 outputs: predict MODEL NUMBER... */
#include <ringlet/ringlet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(RingletStatus status) {
  if (status == RINGLET_OK) return;
  fprintf(stderr, "error: %s\n", ringlet_last_error());
  exit(EXIT_FAILURE);
}

static void print_tensor(const DLTensor* tensor) {
  const char* dtype = ringlet_dtype_name(tensor->dtype);
  int64_t size = 1;
  printf(" %s[", dtype);
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    printf("%s%lld", axis > 0 ? ", " : "", (long long)tensor->shape[axis]);
    size *= tensor->shape[axis];
  }
  printf("]");
  if (strcmp(dtype, "float32") != 0) return;
  for (int64_t i = 0; i < size; ++i) printf(" %g", ((const float*)tensor->data)[i]);
}

int main(int count, char** words) {
  if (count < 3) {
    fprintf(stderr, "usage: predict MODEL NUMBER...\n");
    return 2;
  }

  RingletOptions* options;
  RingletModel* model;
  check(ringlet_options_create(&options));
  check(ringlet_options_set(options, "threads", "2"));
  check(ringlet_model_load_file(words[1], options, &model));
  ringlet_options_free(options);

  int64_t shape[] = {1, count - 2};
  float* row = malloc((size_t)shape[1] * sizeof *row);
  if (row == NULL) return EXIT_FAILURE;
  for (int i = 2; i < count; ++i) row[i - 2] = strtof(words[i], NULL);
  const DLTensor input = {.data = row,
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = ringlet_dtype("float32"),
                          .shape = shape};

  RingletCall* call;
  check(ringlet_call_create(model, &call));
  check(ringlet_call_set_input(call, 0, ringlet_tensor(&input)));
  check(ringlet_call_run(call));

  for (size_t i = 0; i < ringlet_model_output_count(model); ++i) {
    /* A tensor has a count of one, a sequence has any, and an absent optional has none. */
    const RingletValue value = ringlet_result_value(ringlet_call_output(call, i));
    printf("%s:", ringlet_model_output(model, i)->name.data);
    for (size_t item = 0; item < value.count; ++item) print_tensor(&value.tensors[item]);
    printf("\n");
  }

  ringlet_call_free(call);
  ringlet_model_free(model);
  free(row);
  return EXIT_SUCCESS;
}
