// Carries bytes between a disk and a GPU through two pinned pieces: the disk works on one while the
// other crosses the bus.
#pragma once

#include "runtime/device/device.h"
#include "runtime/memory/pool.h"

namespace optim {

class Relay {
 public:
  Relay(Device& device, Pool& pinned) : device_(device), memory_(pinned, 2 * kPiece) {}
  ~Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  // Either way. Nothing is left on the stream afterwards, even if the disk has failed.
  void carry(Stream stream, const Address& from, const Address& to, int64_t bytes);

 private:
  // Long enough to hide what a transfer costs to start, and several to a frame.
  static constexpr int64_t kPiece = int64_t{2} << 20;

  void upload(Stream stream, const Address& from, const Address& to, int64_t bytes);
  void download(Stream stream, const Address& from, const Address& to, int64_t bytes);

  // For the bytes from `offset` on, of `bytes` in all.
  [[nodiscard]] std::span<std::byte> piece(int64_t offset, int64_t bytes) const;
  Event& crossed(int64_t offset) { return crossed_[offset / kPiece % 2]; }

  Device& device_;
  Allocation memory_;
  std::array<Event, 2> crossed_{};
};

}  // namespace optim
