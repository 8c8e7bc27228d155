// From an optim_tensor to a checked view. A tensor on a GPU also tells `spaces` its stream.
#pragma once

#include <vector>

#include "liboptim.h"
#include "runtime/optimizer/optimizer.h"

namespace optim::capi {

Format format_of(optim_dtype dtype);
optim_dtype dtype_of(Format format);
optim_layout layout_of(const SlotSpec& spec, Format format);

// For a call that has no optimizer. Each call asks once.
Spaces& spaces_of_this_call();

// A null pointer gives an absent tensor.
Tensor optional_tensor(const optim_tensor* tensor, const char* name, Spaces& spaces);
Tensor tensor(const optim_tensor* tensor, const char* name, Spaces& spaces);

enum class Data : uint8_t { kRequired, kOptional };

// Converts into `views`. With an optimizer, errors name the parameter.
Tensors tensors(const optim_tensor* first, int64_t count, const char* name, Spaces& spaces,
                std::vector<Tensor>& views, const Optimizer* optimizer = nullptr,
                Data data = Data::kRequired);

}  // namespace optim::capi
