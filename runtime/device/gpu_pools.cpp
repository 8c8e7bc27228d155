#include "runtime/device/gpu_pools.h"

#include <algorithm>

#include "runtime/error.h"

namespace optim {

Address GpuPools::DriverPool::allocate(int64_t bytes) try {
  if (pinned_) return {owner_.device_.allocate_pinned(bytes)};
  Address address = owner_.device_.allocate(std::max<int64_t>(bytes, 1));
  address.place.space = &owner_.space_;
  return address;
} catch (const Error& error) {
  fail(error.fault(), "cannot allocate ", bytes, pinned_ ? " pinned bytes for " : " bytes on ",
       owner_.device_.name(), ": ", error.what());
}

void GpuPools::DriverPool::release(const Address& address, int64_t) noexcept {
  owner_.await_();
  pinned_ ? owner_.device_.release_pinned(address.data) : owner_.device_.release(address);
}

Pool& GpuPools::new_bundle(int64_t bytes) {
  bundles_.remove_if([](const Bundle& bundle) { return bundle.empty(); });
  return bundles_.emplace_back(whole_buffers_, bytes);
}

// The lender would reuse memory on the stream that it was taken on, which need not be ours any
// more.
void GpuPools::borrow_from(Lender& lender, int64_t index) {
  lent_.emplace(lender, index, whole_buffers_, await_);
  lent_frames_.emplace(lender, index, whole_buffers_, [] {});
}

void GpuPools::settle_loans() {
  if (lent_) lent_->settle();
  if (lent_frames_) lent_frames_->settle();
}

}  // namespace optim
