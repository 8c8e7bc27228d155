// The governor's part of the progress.
#pragma once

#include "runtime/checkpoint/json.h"
#include "runtime/state_machines/governor.h"

namespace optim::checkpoint {

// Of a governor that is on.
Json encode_governor(const Governor::State& state);
Governor::State decode_governor(const Field& governor);

}  // namespace optim::checkpoint
