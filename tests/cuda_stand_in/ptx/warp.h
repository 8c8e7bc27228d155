// What an instruction acts on: 32 threads, their registers and their memory.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace stand_in::ptx {

inline constexpr int kLanes = 32;
using Mask = uint32_t;
// A register's bits above its type's width mean nothing.
using Bits = uint64_t;
using Register = std::array<Bits, kLanes>;

template <typename Visit>
void for_each_lane(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

// A range of addresses, and where its bytes are kept.
struct Region {
  uint64_t address = 0;
  std::span<uint8_t> bytes;

  // Null unless all of the range is inside.
  [[nodiscard]] uint8_t* find(uint64_t first, uint64_t size) const {
    const uint64_t offset = first - address;
    return offset < bytes.size() && size <= bytes.size() - offset ? &bytes[offset] : nullptr;
  }
};

// Gives the allocation around an address, or an empty region.
using GlobalMemory = std::function<Region(uint64_t)>;

// A block's shared memory. Two threads that meet in it with no barrier between are a misuse.
class SharedMemory {
 public:
  explicit SharedMemory(uint64_t size);

  void load(int thread, uint64_t address, std::span<uint8_t> bytes);
  void store(int thread, uint64_t address, std::span<const uint8_t> bytes);
  void barrier();

 private:
  static constexpr int16_t kNobody = -1;
  static constexpr int16_t kSeveral = -2;
  struct Cell {
    uint8_t value = 0xCD;
    int16_t reader = kNobody;
    int16_t writer = kNobody;
  };

  std::span<Cell> cells(uint64_t address, uint64_t size);

  std::vector<Cell> cells_;
};

struct Warp {
  int first_thread;
  Register* registers;
  std::span<uint8_t> locals;  // Each lane's, one after another.
  std::span<const uint8_t> parameters;
  SharedMemory& shared;
  const GlobalMemory& global;
  Region last_used;  // Of global memory: lanes mostly agree.
};

// One instruction, for the lanes in a mask.
using Action = std::function<void(Warp&, Mask)>;

}  // namespace stand_in::ptx
