// What the minimal configuration does without, above its platform layer: GPUs and packs.
#include "runtime/device/gpu_kernels.h"
#include "runtime/error.h"
#include "runtime/packs/loader.h"

namespace optim {

std::span<const abi::GpuKernelSet* const> built_in_gpu_sets() { return {}; }

void packs::load(const char*) {
  fail(Fault::kUnsupported, "the minimal configuration has no files");
}

}  // namespace optim
