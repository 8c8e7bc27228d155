#pragma once

#include "runtime/checkpoint/header.h"

namespace optim::checkpoint {

struct NamedTensor {
  std::string key;
  Tensor tensor;
};

// Streams the tensors, whatever their strides, into a file that replaces `path`.
void write(const char* path, Metadata metadata, std::vector<NamedTensor> tensors);

}  // namespace optim::checkpoint
