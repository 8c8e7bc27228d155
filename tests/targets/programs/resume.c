/* `resume save` leaves a checkpoint of each rule in the current folder, in the middle of a window.
 * `resume load` starts from those. Both then train to the end. */
#include <stdio.h>
#include <string.h>

#include "workload.h"

enum { CALLS_BEFORE = 3 };

static void transfer(workload* run, int saving) {
  char path[64];
  snprintf(path, sizeof path, "%s.weights", run->rule);
  FILE* file = fopen(path, saving ? "wb" : "rb");
  REQUIRE(file != NULL);
  REQUIRE(saving ? fwrite(run->weights, sizeof run->weights, 1, file)
                 : fread(run->weights, sizeof run->weights, 1, file));
  fclose(file);
  snprintf(path, sizeof path, "%s.safetensors", run->rule);
  REQUIRE((saving ? optim_save(run->optimizer, path) : optim_load(run->optimizer, path)) ==
          OPTIM_OK);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  const int saving = strcmp(argv[1], "save") == 0;
  static workload run;
  for (int64_t rule = 0; workload_start(&run, rule); ++rule) {
    if (saving) workload_train(&run, 0, CALLS_BEFORE);
    transfer(&run, saving);
    workload_train(&run, CALLS_BEFORE, WORKLOAD_CALLS);
    workload_finish(&run);
  }
  return 0;
}
