// Runs a device function that was compiled for the host: block after block, each thread a coroutine.
// A thread runs until it waits at a barrier or a shuffle, so a missing barrier gives a wrong result.
#undef _FORTIFY_SOURCE
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, WARP = 32, STACK = 128 * 1024 };
enum { READY, AT_SHUFFLE, AT_BARRIER, DONE };

// What a thread gives to an instruction in which its whole warp takes part.
typedef union {
  int32_t word;
  const uint16_t *row;
  struct { uint16_t a[8], b[4]; float c[4]; } mma;
} Operands;

static struct {
  jmp_buf place;
  int exists, state, parity;
  Operands given[2];  // A thread may give the next before its neighbours have read the last.
} threads[MOST_THREADS];
static jmp_buf scheduler;
static int thread, block, block_size;
static void (*kernel)(void **);
static void **arguments;

static void wait_as(int state) {
  threads[thread].state = state;
  if (!_setjmp(threads[thread].place)) _longjmp(scheduler, 1);
}

static void live(void) {
  for (;;) {
    threads[thread].parity = 0;
    kernel(arguments);
    wait_as(DONE);
  }
}

static __attribute__((noinline)) void resume(int number) {
  static ucontext_t start;
  thread = number;
  if (_setjmp(scheduler)) return;
  if (threads[thread].exists) _longjmp(threads[thread].place, 1);
  threads[thread].exists = 1;
  getcontext(&start);
  start.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
  makecontext(&start, live, 0);
  setcontext(&start);
}

static int all_are(int state, int first, int stop) {
  while (first < stop && threads[first].state == state) first++;
  return first == stop;
}

static void run_warp(int first, int stop) {
  for (;;) {
    for (int i = first; i < stop; i++) resume(i);
    if (stop - first < WARP || !all_are(AT_SHUFFLE, first, stop)) return;
  }
}

// Gives 1 if the threads of a warp or a block do not all come to the same shuffle or barrier.
int run_grid(void (*function)(void **), void **values, int blocks, int size) {
  kernel = function, arguments = values, block_size = size;
  int warps = (size + WARP - 1) / WARP;
  for (block = 0; block < blocks; block++) {
    do {
      for (int step = 0; step < warps; step++) {
        int first = (block % 2 ? warps - 1 - step : step) * WARP;
        run_warp(first, first + WARP < size ? first + WARP : size);
      }
    } while (all_are(AT_BARRIER, 0, size));
    if (!all_are(DONE, 0, size)) {
      for (int i = 0; i < size; i++) threads[i].exists = 0;
      return 1;
    }
  }
  return 0;
}

int32_t emulated_read_ptx_sreg_tid_x(void) { return thread; }
int32_t emulated_read_ptx_sreg_ctaid_x(void) { return block; }
int32_t emulated_read_ptx_sreg_ntid_x(void) { return block_size; }
void emulated_barrier_cta_sync_aligned_all(int32_t number) { wait_as(AT_BARRIER); }

float emulated_ex2_approx_ftz_f32(float x) { return x < -126 ? 0 : exp2f(x); }

static void give(const void *operands, size_t size) {
  memcpy(&threads[thread].given[threads[thread].parity ^= 1], operands, size);
  wait_as(AT_SHUFFLE);
}

static Operands *of_lane(int lane) {
  return &threads[thread / WARP * WARP + lane].given[threads[thread].parity];
}

int32_t emulated_shfl_sync_bfly_i32(int32_t mask, int32_t value, int32_t distance, int32_t last) {
  give(&value, sizeof value);
  return of_lane(thread % WARP ^ distance)->word;
}

// The rest take their operands and give their results in memory. PTX's manual has the layouts.
static void load_matrices(uint16_t **row, uint16_t *result, int is_transposed) {
  if ((uintptr_t)*row % 16) abort();
  give(row, sizeof *row);
  for (int i = 0; i < 8; i++) {
    int down = thread % WARP / 4, across = thread % 4 * 2 + i % 2;
    result[i] = is_transposed ? of_lane(i / 2 * 8 + across)->row[down]
                              : of_lane(i / 2 * 8 + down)->row[across];
  }
}

static void multiply(Operands *own, float *result, float (*widen)(uint16_t)) {
  give(own, sizeof own->mma);
  for (int i = 0; i < 4; i++) {
    int row = thread % WARP / 4, column = thread % 4 * 2 + i % 2;
    result[i] = own->mma.c[i];
    for (int k = 0; k < 16; k++)
      result[i] += widen(of_lane(row * 4 + k % 8 / 2)->mma.a[k / 8 * 4 + i / 2 * 2 + k % 2]) *
                   widen(of_lane(column * 4 + k % 8 / 2)->mma.b[k / 8 * 2 + k % 2]);
  }
}

static float from_bf16(uint16_t bits) { return (union { uint32_t i; float f; }){bits << 16}.f; }

static float from_f16(uint16_t bits) {
  float magnitude = (union { uint32_t i; float f; }){(bits & 0x7FFF) << 13}.f * 0x1p112f;
  if (magnitude >= 0x1p16f) magnitude = bits & 0x3FF ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

void warp_ldmatrix_sync_aligned_m8n8_x4_b16_p3(void *in, void *out) { load_matrices(in, out, 0); }
void warp_ldmatrix_sync_aligned_m8n8_x4_trans_b16_p3(void *in, void *out) { load_matrices(in, out, 1); }
void warp_mma_m16n8k16_row_col_f32_f32(void *in, void *out) { multiply(in, out, from_f16); }
void warp_mma_m16n8k16_row_col_bf16(void *in, void *out) { multiply(in, out, from_bf16); }
