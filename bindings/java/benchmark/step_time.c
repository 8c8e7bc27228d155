/* The C side of StepTime.java: for each line read, prints the mean seconds of a batch of steps. */
#define _POSIX_C_SOURCE 199309L /* NOLINT(bugprone-reserved-identifier): for clock_gettime. */

#include <liboptim.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kElements = 1000000, kStepsPerBatch = 200 };

static float weights[kElements], gradients[kElements];

int main(void) {
  for (int i = 0; i < kElements; ++i) gradients[i] = 0.01f * (float)(i % 100 + 1);
  const int64_t shape[1] = {kElements};
  const optim_tensor weight = OPTIM_TENSOR(weights, OPTIM_F32, 1, shape);
  const optim_tensor gradient = OPTIM_TENSOR(gradients, OPTIM_F32, 1, shape);

  optim_optimizer* optimizer = NULL;
  optim_status status = optim_create("adamw", &optimizer);
  if (status == OPTIM_OK) status = optim_add_params(optimizer, 0, NULL, &weight, 1);
  while (status == OPTIM_OK && getchar() != EOF) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int step = 0; step < kStepsPerBatch && status == OPTIM_OK; ++step) {
      status = optim_step(optimizer, &weight, &gradient, 1, NULL);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    const double seconds =
        (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    printf("%g\n", seconds / kStepsPerBatch);
    fflush(stdout);
  }
  if (status != OPTIM_OK) fprintf(stderr, "%s\n", optim_last_error());
  optim_destroy(optimizer);
  return status == OPTIM_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
