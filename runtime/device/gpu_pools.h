// Where one optimizer's memory on one GPU comes from: the driver, or a framework's cache.
#pragma once

#include <list>

#include "runtime/device/device.h"
#include "runtime/device/loans.h"
#include "runtime/memory/pool.h"

namespace optim {

class GpuPools {
 public:
  // Its addresses lie in `space`. `await` returns once no queued work uses what is being released.
  GpuPools(Device& device, Space& space, std::function<void()> await)
      : device_(device), space_(space), await_(std::move(await)) {}

  [[nodiscard]] Pool& memory() { return lent_or(memory_); }
  // For what offload may free piece by piece, and so must keep no large slab alive.
  [[nodiscard]] Pool& loose_memory() { return lent_or(loose_memory_); }
  // Each is a buffer of its own, and idle when it is released.
  [[nodiscard]] Pool& frames() { return lent_frames_ ? *lent_frames_ : whole_buffers(); }
  // Fill it before asking for another.
  [[nodiscard]] Pool& new_bundle(int64_t bytes);
  [[nodiscard]] SlabPool& pinned() { return pinned_; }
  // Straight from the driver, for what would keep a slab alive.
  [[nodiscard]] Pool& whole_buffers() { return whole_buffers_; }
  [[nodiscard]] Pool& whole_pinned() { return whole_pinned_; }

  // memory(), loose_memory() and frames() are then the lender's.
  void borrow_from(Lender& lender, int64_t index);
  void settle_loans();

 private:
  class DriverPool final : public Pool {
   public:
    DriverPool(GpuPools& owner, bool pinned) : owner_(owner), pinned_(pinned) {}
    Address allocate(int64_t bytes) override;
    void release(const Address& address, int64_t bytes) noexcept override;

   private:
    GpuPools& owner_;
    bool pinned_;
  };

  Pool& lent_or(Pool& own) { return lent_ ? *lent_ : own; }

  Device& device_;
  Space& space_;
  std::function<void()> await_;
  DriverPool whole_buffers_{*this, false}, whole_pinned_{*this, true};
  SlabPool memory_{whole_buffers_}, loose_memory_{whole_buffers_}, pinned_{whole_pinned_};
  std::list<Bundle> bundles_;
  std::optional<Loans> lent_, lent_frames_;
};

}  // namespace optim
