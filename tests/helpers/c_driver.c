/* Runs the library in libm.h: c_driver THREADS CASE...
 *
 * A case is a file of inputs, each the seven int64s code, bits, device, byte_offset, ndim,
 * has_strides and bytes, then its shape, its strides and its data. The outputs go to CASE.N.
 */
#include <stdio.h>
#include <stdlib.h>

#include "libm.h"

static void *take(FILE *file, size_t size) {
  void *bytes = malloc(size + 1);
  if (fread(bytes, 1, size, file) != size) abort();
  return bytes;
}

static DLTensor input(FILE *file) {
  int64_t *head = take(file, 7 * 8), sizes = head[4] < 0 ? 0 : 8 * head[4];
  DLTensor x = {.device = {head[2], 0}, .ndim = head[4], .dtype = {head[0], head[1], 1},
                .byte_offset = head[3], .shape = take(file, sizes)};
  x.strides = head[5] ? take(file, sizes) : NULL;
  x.data = head[6] ? take(file, head[6]) : NULL;
  free(head);
  return x;
}

static void output(const char *name, int position, DLTensor *y) {
  char path[4096];
  snprintf(path, sizeof path, "%s.%d", name, position);
  size_t count = 1;
  for (int axis = y->ndim - 1; axis >= 0; count *= y->shape[axis--])
    if (y->strides[axis] != count) abort();
  FILE *file = fopen(path, "wb");
  fwrite((char *)y->data + y->byte_offset, y->dtype.bits / 8, count, file);
  fclose(file);
  for (int axis = 0; axis < y->ndim; axis++) printf("%lld ", (long long)y->shape[axis]);
  printf("| ");
}

int main(int argc, char **argv) {
  m_model *model;
  if (m_open(-1, &model) != ANYSHAPE_BAD_INPUT || m_run(model, NULL, NULL) == ANYSHAPE_OK) return 1;
  if (m_open(atoi(argv[1]), &model) != ANYSHAPE_OK || m_run(model, NULL, NULL) == ANYSHAPE_OK) return 1;
  for (int i = 2; i < argc; i++) {
    DLTensor inputs[m_input_count], outputs[m_output_count];
    FILE *file = fopen(argv[i], "rb");
    for (int j = 0; j < m_input_count; j++) inputs[j] = input(file);
    fclose(file);
    int32_t status = m_run(model, inputs, outputs);
    for (int j = 0; j < m_output_count; j++) {
      if (status == ANYSHAPE_OK) output(argv[i], j, &outputs[j]);
      m_free(&outputs[j]);
    }
    printf("%d %s\n--\n", status, m_error(model));
    for (int j = 0; j < m_input_count; j++)
      free(inputs[j].data), free(inputs[j].shape), free(inputs[j].strides);
  }
  m_close(model);
  return 0;
}
