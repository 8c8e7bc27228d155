// What only liboptim's own bindings call. It is neither installed nor exported.
#pragma once

#include "liboptim.h"

// The thread count of the framework that liboptim serves. It holds unless liboptim has its own.
void optim_set_host_threads(int64_t count) noexcept;

// Whether the program has set the option, so that it outlasts a load.
optim_status optim_is_given(const optim_optimizer* optimizer, int64_t group, const char* key,
                            int32_t* value);

// Returns a group's option to its default, as if it had never been set.
optim_status optim_unset(optim_optimizer* optimizer, int64_t group, const char* key);

// All that a state dict holds but its tensors. It is valid until the next call.
optim_status optim_get_settings(optim_optimizer* optimizer, const char** json);

// optim_load() of that. `text` is a JSON object with "groups" and,
// unless another library wrote the dict, "options" and the string "progress".
optim_status optim_load_settings(optim_optimizer* optimizer, const char* text);
