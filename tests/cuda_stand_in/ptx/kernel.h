// Runs a PTX kernel on the CPU, checking the bounds and the alignment of every access.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "tests/cuda_stand_in/ptx/decoder.h"

namespace stand_in::ptx {

using Extents = std::array<uint32_t, 3>;

struct Launch {
  Extents grid;
  Extents block;
  uint32_t shared_bytes;
  std::vector<uint8_t> parameters;
};

class Kernel {
 public:
  explicit Kernel(std::string_view text);

  [[nodiscard]] const std::string& name() const { return source_.kernel; }
  [[nodiscard]] const std::string& text() const { return text_; }
  // Lays out the values that cuLaunchKernel() is given.
  [[nodiscard]] std::vector<uint8_t> pack(void* const* arguments) const;
  void run(const Launch& launch, const GlobalMemory& global) const;

 private:
  enum class Flow { kOnward, kBranch, kBarrier, kReturn };
  struct Instruction {
    Flow flow = Flow::kOnward;
    int guard = -1;
    bool guard_is_negated = false;
    bool awaits_warp = false;
    std::vector<size_t> targets;
    int selector = -1;  // The register that chooses among several.
    Action action;
  };
  // The lanes that stand at each instruction.
  using Paths = std::map<size_t, Mask>;

  Instruction decode(const Statement& statement);
  static void branch(const Instruction& instruction, const Warp& warp, Mask lanes, Paths& paths);
  static void set_specials(const Warp& warp, const Launch& launch, uint64_t block);
  void run_block(std::vector<Warp>& warps, int threads) const;
  // Runs until each lane has returned or reached a barrier, and gives the latter.
  Paths run_warp(Warp& warp, Paths paths) const;

  std::string text_;
  Source source_;
  RegisterFile file_;
  std::vector<Instruction> code_;
};

}  // namespace stand_in::ptx
