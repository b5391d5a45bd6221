// Runs a device function that was compiled for the host: block after block, each thread a coroutine.
// A thread runs until it waits at a barrier or a shuffle, so a missing barrier gives a wrong result.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, WARP = 32, STACK = 128 * 1024 };
enum { READY, AT_SHUFFLE, AT_BARRIER, DONE };

static struct {
  jmp_buf place;
  int exists, state, distance;
  int32_t given, taken;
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
    for (int i = first; i < stop; i++) threads[i].taken = threads[i ^ threads[i].distance].given;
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

int32_t emulated_shfl_sync_bfly_i32(int32_t mask, int32_t value, int32_t distance, int32_t last) {
  threads[thread].given = value, threads[thread].distance = distance;
  wait_as(AT_SHUFFLE);
  return threads[thread].taken;
}
