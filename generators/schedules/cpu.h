// One thread, whole vectors. The runtime divides work between threads and pads ragged ends.
#pragma once

#include "generators/pipeline.h"
#include "generators/schedules/tuning.h"

namespace optim::gen {

void schedule_for_cpu(MapPipeline& pipeline, const Halide::Target& target, const Tuning& tuning);
void schedule_for_cpu(SumPipeline& pipeline, const Halide::Target& target);

}  // namespace optim::gen
