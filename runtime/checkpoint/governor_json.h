// The governor's part of a checkpoint.
#pragma once

#include "runtime/checkpoint/json.h"
#include "runtime/options/schema.h"
#include "runtime/state_machines/governor.h"

namespace optim::checkpoint {

// Of a governor that is on.
Json encode_governor(const Governor::State& state);
Governor::State decode_governor(const Field& governor);

// For watts_per_byte. Checkpoints of 0.1.0 hold that release's default, a guess, which is read as
// none. So a caller's own coefficient of that value is stored as a word.
Value encode_coefficient(const Value& option);
Value decode_coefficient(const Value& stored);

}  // namespace optim::checkpoint
