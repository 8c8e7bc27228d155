#pragma once

#include <filesystem>

#include "tests/offload/disk_calls.h"
#include "tests/support/support.h"

namespace optim_test {

inline constexpr int64_t kMiB = 1 << 20;

// On a disk, which the temporary folder need not be.
std::filesystem::path default_folder();

// Gives each test a folder of its own, and a disk without faults.
class Offload : public testing::Test {
 protected:
  Offload();
  ~Offload() override;

  [[nodiscard]] Options on_disk(const Options& more = {}) const;
  // To the nearest tier: the host for a GPU, and the disk for the CPU.
  [[nodiscard]] Options offloaded(const Options& more = {}) const;

  std::filesystem::path folder;
  std::string checkpoint;
};

// Seeded, and the same for the same sizes.
Optimizer adamw(const std::vector<int64_t>& sizes, const Options& options = {});
Tensors gradients_for(const Optimizer& optimizer, uint64_t seed = 1);

optim_offload_stats offload_stats(const Optimizer& optimizer);
// On the host and on disk together.
int64_t bytes_away(const Optimizer& optimizer);

}  // namespace optim_test
