// Where bytes lie, and moving them. Host memory needs no Space.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>

namespace optim {

class Queue;
class Space;
class Spaces;

struct Place {
  Space* space = nullptr;
  void* buffer = nullptr;  // For a space that is made of separate buffers.

  auto operator<=>(const Place&) const = default;
};

// Outside the host, `data` is only a number: an offset into the buffer, which may well be 0.
struct Address {
  std::byte* data = nullptr;
  Place place = {};

  static Address at(uintptr_t offset, const Place& place) {
    return {reinterpret_cast<std::byte*>(offset), place};  // NOLINT(performance-no-int-to-ptr)
  }
  [[nodiscard]] uintptr_t offset() const { return reinterpret_cast<uintptr_t>(data); }
  Address operator+(int64_t bytes) const { return at(offset() + bytes, place); }
  bool operator==(const Address&) const = default;
};

// A transfer on kCall follows the caller's queued work. The other two run beside it, each on a
// thread of its own.
enum class Lane : uint8_t { kCall, kArriving, kLeaving };

// A GPU's memory, or a file.
class Space {
 public:
  explicit Space(Spaces& owner) : owner_(owner) {}
  virtual ~Space() = default;
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  // These two return when they are done.
  virtual void read(const Address& from, std::span<std::byte> to, Lane lane) = 0;
  virtual void write(std::span<const std::byte> from, const Address& to, Lane lane) = 0;

  // So does this, between a disk and this space.
  virtual void relay(const Address& from, const Address& to, int64_t bytes, Lane lane);

  // Within the space, and after the caller's queued work.
  virtual void copy(const Address& from, const Address& to, int64_t bytes);
  virtual void zero(const Address& at, int64_t bytes);

  // Null if nothing can be computed here.
  virtual Queue* queue() { return nullptr; }
  [[nodiscard]] Spaces& owner() const { return owner_; }

 private:
  Spaces& owner_;
};

inline Queue* queue_of(const Place& place) {
  return place.space == nullptr ? nullptr : place.space->queue();
}

inline bool is_on_disk(const Place& place) {
  return place.space != nullptr && queue_of(place) == nullptr;
}

// Between any two places.
void transfer(const Address& from, const Address& to, int64_t bytes, Lane lane = Lane::kCall);
void zero(const Address& at, int64_t bytes);

}  // namespace optim
