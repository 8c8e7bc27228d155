// A GPU's memory from a framework's cache, which the driver cannot hand out.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "runtime/memory/pool.h"

namespace optim {

struct Loan {
  Address address;
  std::shared_ptr<void> owner;  // Once it is dropped, the framework may reuse the memory at once.
};

// It is asked, and its loans are dropped, only on a thread that has called the library.
class Lender {
 public:
  virtual ~Lender() = default;

  // Uninitialised, and ready for the stream that the device's queue then follows. It may throw.
  virtual Loan lend(int64_t device_index, int64_t bytes) = 0;
};

// Work that goes on after its call borrows beforehand. What it still lacks comes from `driver`.
class Loans final : public Pool {
 public:
  // `await` returns once nothing uses the memory that is being released.
  Loans(Lender& lender, int64_t device_index, Pool& driver, std::function<void()> await)
      : lender_(lender), device_index_(device_index), driver_(driver), await_(std::move(await)) {}

  Address allocate(int64_t bytes) override;
  void release(const Address& address, int64_t bytes) noexcept override;
  // Drops those that a thread of the library has released.
  void settle() { released_.clear(); }

 private:
  Lender& lender_;
  int64_t device_index_;
  Pool& driver_;
  std::function<void()> await_;
  std::map<std::byte*, std::shared_ptr<void>> held_, released_;
};

}  // namespace optim
