// Device memory, whose addresses the host cannot use, and pinned host memory.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>

#include "tests/cuda_stand_in/ptx/warp.h"

namespace stand_in {

class Memory {
 public:
  // The owner of pinned memory. Every device can reach it.
  static constexpr int kHost = -1;
  static constexpr uint64_t kCapacity = uint64_t{16} << 30;

  // Gives 0 if the host has no room.
  uint64_t allocate(int owner, uint64_t size);
  void free(uint64_t address, bool pinned);

  // The allocation around an address, if a kernel on `device` can reach it.
  [[nodiscard]] ptx::Region visible(int device, uint64_t address) const;
  // The bytes of a range, which must lie within one allocation of a device.
  [[nodiscard]] uint8_t* on_device(uint64_t address, uint64_t size) const;
  // Whether a host range is pinned. One that is partly so is a misuse.
  [[nodiscard]] bool is_pinned(const void* pointer, uint64_t size) const;

  int64_t pinned_bytes = 0;
  int64_t device_bytes = 0;
  int64_t peak_device_bytes = 0;

 private:
  struct Allocation {
    int owner;
    ptx::Region region;
    std::unique_ptr<void, decltype(&std::free)> storage;
  };

  [[nodiscard]] const Allocation* around(uint64_t address) const;

  std::map<uint64_t, Allocation> allocations_;
  uint64_t count_ = 0;
  uint64_t used_addresses_ = 0;
};

}  // namespace stand_in
