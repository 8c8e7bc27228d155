// Runs the suite on the kernel set that LIBOPTIM_KERNELS names, or tells ctest to skip it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "tests/conformance/machine.h"
#include "tests/support/support.h"

int main(int argc, char** argv) {
  const char* wanted = std::getenv("LIBOPTIM_KERNELS");
  const auto runnable = optim_test::runnable_kernel_sets();
  if (wanted != nullptr && std::count(runnable.begin(), runnable.end(), wanted) == 0) {
    std::printf("Skipped: this CPU cannot run the %s kernels.\n", wanted);
    return SKIP_RETURN_CODE;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
