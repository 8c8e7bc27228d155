#include "runtime/device/gpu_kernels.h"

#include <mutex>
#include <vector>

#include "runtime/error.h"
#include "runtime/fork.h"

namespace optim {
namespace {

// Under tables_mutex(). Never destroyed: an optimizer may outlive this file's statics.
std::vector<const abi::GpuKernelSet*>& gpu_sets() {
  static auto& sets = *new std::vector(built_in_gpu_sets().begin(), built_in_gpu_sets().end());
  return sets;
}

}  // namespace

void add_gpu_kernels(const abi::GpuKernelSet& set) {
  const std::lock_guard lock(tables_mutex());
  gpu_sets().push_back(&set);
}

void require_gpu_kernels(abi::GpuApi api) {
  if (find_gpu_kernel(api, "copy", abi::signature_entry(0, abi::Format::kF32), true) == nullptr) {
    fail(Fault::kUnsupported, "this build of liboptim has no kernels for ",
         api == abi::GpuApi::kCuda ? "CUDA" : "OpenCL");
  }
}

const abi::GpuKernel* find_gpu_kernel(abi::GpuApi api, std::string_view operation,
                                      abi::Signature signature, bool general) {
  const std::lock_guard lock(tables_mutex());
  for (const abi::GpuKernelSet* set : gpu_sets()) {
    if (set->api != api) continue;
    for (const abi::GpuKernel& kernel : set->kernels) {
      if (kernel.signature == signature && kernel.general == general &&
          kernel.operation == operation) {
        return &kernel;
      }
    }
  }
  return nullptr;
}

}  // namespace optim
