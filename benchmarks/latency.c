/* Prints the seconds that one AdamW step on a small tensor takes from C, for each of many batches.
 */
#define _POSIX_C_SOURCE 199309L /* NOLINT(bugprone-reserved-identifier): for clock_gettime. */

#include <liboptim.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kElements = 256, kBatches = 101, kStepsPerBatch = 1000 };

static void check(optim_status status) {
  if (status != OPTIM_OK) {
    fprintf(stderr, "%s\n", optim_last_error());
    exit(EXIT_FAILURE);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(void) {
  float weights[kElements], gradients[kElements];
  for (int i = 0; i < kElements; ++i) {
    weights[i] = 1.0f;
    gradients[i] = 0.01f * (float)(i + 1);
  }
  const int64_t shape[1] = {kElements};
  const optim_tensor weight = OPTIM_TENSOR(weights, OPTIM_F32, 1, shape);
  const optim_tensor gradient = OPTIM_TENSOR(gradients, OPTIM_F32, 1, shape);

  optim_optimizer* optimizer;
  check(optim_create("adamw", &optimizer));
  check(optim_add_params(optimizer, 0, NULL, &weight, 1));
  for (int batch = 0; batch < kBatches; ++batch) {
    const double start = now();
    for (int step = 0; step < kStepsPerBatch; ++step) {
      check(optim_step(optimizer, &weight, &gradient, 1, NULL));
    }
    printf("%g\n", (now() - start) / kStepsPerBatch);
  }
  optim_destroy(optimizer);
  return EXIT_SUCCESS;
}
