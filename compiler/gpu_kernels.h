// Chooses and generates the kernels of one GPU API.
#pragma once

#include <string>
#include <vector>

#include "generators/gpu_abi.h"
#include "generators/rule.h"

namespace optim::compiler {

// An abi::GpuKernel that owns its text.
struct GpuKernel {
  std::string operation;
  abi::Signature signature;
  bool general;
  int shared_bytes;
  std::string name;
  std::string source;
};

// Those that serve every rule: copying, accumulating, measuring and deciding.
std::vector<GpuKernel> common_gpu_kernels(abi::GpuApi api);

// `fused` is Request::formats.
std::vector<GpuKernel> gpu_kernels_of(const std::string& rule, const gen::Rule::Definition& define,
                                      abi::GpuApi api, const std::vector<std::string>& fused);

// C++ for a constant abi::GpuKernelSet called `name`, inside namespace optim::abi.
std::string gpu_table(const std::string& name, abi::GpuApi api,
                      const std::vector<GpuKernel>& kernels);

}  // namespace optim::compiler
