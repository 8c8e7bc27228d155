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
  // 0 unless it is a Bundle.
  [[nodiscard]] virtual int64_t bundle_bytes() const { return 0; }
};

// A GPU's driver gives whole pages to an allocation of over half a page. Smaller ones share theirs.
inline constexpr int64_t kDriverPage = int64_t{2} << 20;
int64_t taken_from_driver(int64_t bytes);
// What so many bytes take of a slab or a bundle.
int64_t in_slab(int64_t bytes);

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

// One allocation that a few others fill end to end. It is taken for the first, and goes back with
// the last.
class Bundle final : public Pool {
 public:
  Bundle(Pool& source, int64_t bytes) : source_(source), bytes_(bytes) {}

  Address allocate(int64_t bytes) override;
  void release(const Address& address, int64_t bytes) noexcept override;
  [[nodiscard]] int64_t bundle_bytes() const override { return bytes_; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

 private:
  Pool& source_;
  int64_t bytes_;
  Allocation memory_;
  int64_t filled_ = 0;
  int64_t count_ = 0;
};

}  // namespace optim
