// Saving and loading an optimizer: as a file, or as a binding's state dict.
#pragma once

#include "runtime/optimizer/optimizer.h"

namespace optim::checkpoint {

void save(const Optimizer& optimizer, const char* path);
void load(Optimizer& optimizer, const char* path);
void load_options(Optimizer& optimizer, const char* path);

// A state dict is its settings, as JSON, and a tensor or none for each slot of each parameter.
std::string settings_text(const Optimizer& optimizer);
void load_state_dict(Optimizer& optimizer, std::string_view settings, Tensors slots);

std::string progress_text(const Optimizer& optimizer);
void set_progress(Optimizer& optimizer, std::string_view json);

}  // namespace optim::checkpoint
