// Profiles: from a description of the hardware to ordinary options.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/optimizer/optimizer.h"

namespace optim {

struct Profile {
  struct Setting {
    const char* key;
    Value value;
  };

  std::vector<Setting> options;

  // For the caller to act on. kNone leaves a dtype as it is.
  Format weights = Format::kNone;
  Format grads = Format::kNone;
  std::optional<int> threads;
  std::optional<double> slice_ms;

  int64_t total_bytes = 0;  // What training then takes at most, beside activations.

  void apply_to(Optimizer& optimizer) const;
  [[nodiscard]] std::string keys() const;
  [[nodiscard]] std::string text() const;
};

struct GpuHardware {
  std::optional<int64_t> memory;
  std::optional<int> capability;
  int64_t cuda_index;  // Asked for the above, unless a parameter lies on a GPU.
};

// These change nothing. If nothing fits, they say how much memory would do.
Profile gpu_profile(const Optimizer& optimizer, const GpuHardware& gpu);
Profile mobile_profile(const Optimizer& optimizer, int64_t memory, int cores, double latency_ms);
Profile edge_profile(const Optimizer& optimizer, int64_t memory, double watts, int bits);

// Gradients at one of the governor's widths.
constexpr Format gradient_format(int bits) {
  return bits == 16 ? Format::kBF16 : abi::int_format(bits);
}

}  // namespace optim
