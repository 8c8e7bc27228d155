// Slots and master weights as the caller sees them. These take a parameter's number and a slot's
// name.
#pragma once

#include "runtime/optimizer/optimizer.h"

namespace optim {

// An absent `memory` forgets the slot, or moves it to the library.
void bind_state(Optimizer& optimizer, int64_t index, std::string_view name, const Tensor& memory);
void move_state(Optimizer& optimizer, int64_t index, std::string_view name, const Tensor& memory);

void read_state(const Optimizer& optimizer, int64_t index, std::string_view name,
                const Tensor& out);
void write_state(Optimizer& optimizer, int64_t index, std::string_view name, const Tensor& values);

// `given` is not read while the parameter is parked.
void read_master(const Optimizer& optimizer, int64_t index, const Tensor& given,
                 const Tensor& master);
void write_master(Optimizer& optimizer, int64_t index, const Tensor& weight, const Tensor& master);

}  // namespace optim
