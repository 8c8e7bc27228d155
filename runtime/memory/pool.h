// Where the library's own memory comes from.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "runtime/memory/free_list.h"
#include "runtime/memory/space.h"

namespace optim {

class Pool {
 public:
  Pool() = default;
  virtual ~Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Aligned for any kernel. Throws if there is not enough.
  virtual Address allocate(int64_t bytes) = 0;
  virtual void release(const Address& address, int64_t bytes) noexcept = 0;
  // A hint: the next allocations will have these sizes.
  virtual void expect(std::span<const int64_t>) {}
  [[nodiscard]] virtual bool gives_zeros() const { return false; }
};

// Ordinary host memory.
Pool& heap();

class Allocation {
 public:
  Allocation() = default;
  Allocation(Pool& pool, int64_t bytes)
      : address_(pool.allocate(bytes)), bytes_(bytes), pool_(&pool) {}
  ~Allocation() {
    if (pool_ != nullptr) pool_->release(address_, bytes_);
  }
  Allocation(Allocation&& other) noexcept { swap(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    Allocation(std::move(other)).swap(*this);
    return *this;
  }

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] Pool* pool() const { return pool_; }

  // Grows to at least `bytes`, and forgets what it held if it has to.
  void reserve(Pool& pool, int64_t bytes) {
    if (pool_ == &pool && bytes <= bytes_) return;
    *this = {};
    *this = {pool, bytes};
  }

 private:
  void swap(Allocation& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(bytes_, other.bytes_);
    std::swap(pool_, other.pool_);
  }

  Address address_;
  int64_t bytes_ = 0;
  Pool* pool_ = nullptr;
};

// Cuts large slabs from a driver into small allocations, and returns each slab once it is empty.
class SlabPool final : public Pool {
 public:
  explicit SlabPool(Pool& source) : source_(source) {}

  void expect(std::span<const int64_t> sizes) override {
    expected_.assign(sizes.begin(), sizes.end());
  }
  Address allocate(int64_t bytes) override;
  void release(const Address& address, int64_t bytes) noexcept override;

 private:
  struct Slab {
    Allocation memory;
    FreeList free;
  };

  [[nodiscard]] int64_t slab_size(int64_t bytes) const;

  Pool& source_;
  std::vector<Slab> slabs_;
  std::deque<int64_t> expected_;
};

}  // namespace optim
