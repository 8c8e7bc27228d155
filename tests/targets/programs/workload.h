/* A short training run that must give the same bits on every target. Plain C, as on a DSP. */
#pragma once

#include "liboptim.h"

enum { WORKLOAD_TENSORS = 8, WORKLOAD_ELEMENTS = 333, WORKLOAD_CALLS = 8 };

typedef struct workload {
  const char* rule;
  optim_optimizer* optimizer;
  uint64_t weights[WORKLOAD_TENSORS][WORKLOAD_ELEMENTS];
} workload;

/* Exits unless the condition holds. */
#define REQUIRE(condition) require(condition, #condition)
void require(int holds, const char* text);

/* Starts the library's rule number `index`, on several dtypes and widths. 0 if there is none. */
int workload_start(workload* run, int64_t index);
/* Makes the calls from `first` up to `end`. Every second one updates. */
void workload_train(workload* run, int first, int end);
/* Prints the rule's name and a digest of its weights, and destroys the optimizer. */
void workload_finish(workload* run);
