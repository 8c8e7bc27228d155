#include "runtime/device/loans.h"

#include <algorithm>

#include "runtime/pace.h"

namespace optim {

Address Loans::allocate(int64_t bytes) {
  if (Pace::is_kept()) return driver_.allocate(bytes);
  Loan loan = lender_.lend(device_index_, std::max<int64_t>(bytes, 1));
  held_.emplace(loan.address.data, std::move(loan.owner));
  return loan.address;
}

void Loans::release(const Address& address, int64_t bytes) noexcept {
  auto loan = held_.extract(address.data);
  if (loan.empty()) return driver_.release(address, bytes);
  await_();
  if (Pace::is_kept()) released_.insert(std::move(loan));
}

}  // namespace optim
