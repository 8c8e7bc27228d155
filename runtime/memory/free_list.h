// Hands out stretches of one range of offsets, the lowest that fits first.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace optim {

class FreeList {
 public:
  explicit FreeList(int64_t bytes) : holes_{{0, bytes}} {}

  std::optional<int64_t> take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes) noexcept;
  [[nodiscard]] bool is_unused() const { return taken_ == 0; }

 private:
  struct Hole {
    int64_t offset, bytes;
  };

  std::vector<Hole> holes_;  // In order. It has room for one beside each stretch that is taken.
  size_t taken_ = 0;
};

}  // namespace optim
