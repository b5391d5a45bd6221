/* Calls a compiled model from C, at two shapes and then with a wrong one.
 *
 *   anyshape compile examples/tile.mlir -o libtile.so
 *   cc -Wall -Werror -I. examples/call_from_c.c ./libtile.so -o call_from_c && ./call_from_c
 */
#include <stdio.h>

#include "libtile.h"

static void run(tile_model *model, int32_t ndim, int64_t *shape) {
  float data[] = {1, 2, 3, 4};
  DLTensor x = {.data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = {kDLFloat, 32, 1},
                .shape = shape};
  DLTensor y;
  if (tile_run(model, &x, &y) != ANYSHAPE_OK) {
    printf("error: %s\n", tile_error(model));
    return;
  }
  printf("%d x %d:", (int)y.shape[0], (int)y.shape[1]);
  for (int64_t i = 0; i < y.shape[0] * y.shape[1]; i++) printf(" %g", ((float *)y.data)[i]);
  printf("\n");
  tile_free(&y);
}

int main(void) {
  tile_model *model;
  if (tile_open(0, &model) != ANYSHAPE_OK) return 1;
  run(model, 2, (int64_t[]){1, 3});
  run(model, 2, (int64_t[]){2, 2});
  run(model, 1, (int64_t[]){4});
  tile_close(model);
  return 0;
}
