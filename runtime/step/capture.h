// Which steps a GPU takes by itself, with its ledger, and so can be captured in a CUDA graph.
#pragma once

#include "runtime/step/step.h"

namespace optim {

// The GPU that can take this step, or null. It changes nothing. If the stream of `captured` is
// being captured, it refuses a step which that one cannot take, and says why.
Queue* choose_keeper(const Options& options, const Store& store, const Placement& placement,
                     const Progress& progress, const Ledger& ledger, WorkList work,
                     const Intent& intent, Queue* captured);

}  // namespace optim
