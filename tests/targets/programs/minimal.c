/* Trains in the minimal configuration out of a fixed arena, and checks what that refuses. Prints
 * the kernel set, and then the digests. */
#include <malloc.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "workload.h"

static alignas(128) unsigned char arena[16 << 20];
static size_t used, limit = sizeof arena;
static int64_t live;

void* optim_host_allocate(size_t bytes, size_t alignment) {
  REQUIRE(bytes > 0 && (alignment & (alignment - 1)) == 0);
  const size_t start = (used + alignment - 1) & -alignment;
  if (start + bytes > limit) return NULL;
  used = start + bytes;
  ++live;
  return arena + start;
}

void optim_host_free(void* memory) {
  REQUIRE((uintptr_t)memory - (uintptr_t)arena < used);
  --live;
}

static int unsupported(optim_status status, const char* cause) {
  return status == OPTIM_ERROR_UNSUPPORTED && strstr(optim_last_error(), cause) != NULL;
}

static void refuses_threads_and_files(workload* run) {
  REQUIRE(optim_set_num_threads(1) == OPTIM_OK);
  REQUIRE(unsupported(optim_set_num_threads(2), "one thread"));
  REQUIRE(unsupported(optim_save(run->optimizer, "state"), "no files"));
  REQUIRE(unsupported(optim_load(run->optimizer, "state"), "no files"));
  REQUIRE(unsupported(optim_load_pack("pack"), "no files"));
}

static void steps_without_a_background_thread_or_a_disk(void) {
  float w = 1;
  float g = 0.25F;
  const optim_tensor weight = OPTIM_TENSOR(&w, OPTIM_F32, 0, NULL);
  const optim_tensor grad = OPTIM_TENSOR(&g, OPTIM_F32, 0, NULL);
  optim_optimizer* sgd = NULL;
  REQUIRE(optim_create("sgd", &sgd) == OPTIM_OK);
  REQUIRE(optim_set_float(sgd, OPTIM_ALL_GROUPS, "lr", 1) == OPTIM_OK);
  REQUIRE(optim_add_params(sgd, 0, NULL, &weight, 1) == OPTIM_OK);
  REQUIRE(optim_begin_step(sgd, &weight, &grad, 1, 1, NULL, 0, OPTIM_BACKGROUND) == OPTIM_OK);
  REQUIRE(optim_wait(sgd, OPTIM_ALL_GROUPS) == OPTIM_OK && w == 0.75F);

  REQUIRE(optim_set_float(sgd, OPTIM_ALL_GROUPS, "momentum", 0.5) == OPTIM_OK);
  REQUIRE(optim_set_string(sgd, OPTIM_ALL_GROUPS, "offload", "disk") == OPTIM_OK);
  REQUIRE(optim_set_int(sgd, OPTIM_ALL_GROUPS, "min_offload_bytes", 0) == OPTIM_OK);
  REQUIRE(unsupported(optim_step(sgd, &weight, &grad, 1, NULL), "no files") && w == 0.75F);
  optim_destroy(sgd);
}

static void survives_a_full_arena(workload* run) {
  optim_optimizer* optimizer = NULL;
  limit = used;
  REQUIRE(optim_create(run->rule, &optimizer) == OPTIM_ERROR_MEMORY);
  limit = sizeof arena;
}

static void takes_memory_from_the_arena_and_returns_it(workload* run) {
  const size_t heap = mallinfo2().uordblks;
  const int64_t before = live;
  workload_start(run, 0);
  workload_train(run, 0, 2);
  REQUIRE(live > before && mallinfo2().uordblks == heap);
  optim_destroy(run->optimizer);
  REQUIRE(live == before);
}

int main(void) {
  OPTIM_INIT(optim_info, info);
  REQUIRE(optim_get_info(&info) == OPTIM_OK && info.num_threads == 1);
  puts(info.kernels);
  static workload run;
  for (int64_t rule = 0; workload_start(&run, rule); ++rule) {
    workload_train(&run, 0, 2);
    refuses_threads_and_files(&run);
    survives_a_full_arena(&run);
    workload_train(&run, 2, WORKLOAD_CALLS);
    workload_finish(&run);
  }
  takes_memory_from_the_arena_and_returns_it(&run);
  steps_without_a_background_thread_or_a_disk();
  return 0;
}
