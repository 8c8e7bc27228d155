// Of private.h, the allocator through which a binding keeps the state in its own memory.
#include "capi/boundary.h"
#include "capi/private.h"

using namespace optim;
using namespace optim::capi;

namespace {

class BindingsAllocator final : public Allocator {
 public:
  BindingsAllocator(Optimizer& optimizer, optim_allocator& binding)
      : optimizer_(optimizer), binding_(binding) {}

  Tensor allocate(size_t param, size_t slot, Format format) override {
    OPTIM_INIT(optim_slot_info, form);
    form.dtype = dtype_of(format);
    const Param& owner = optimizer_.store.params()[param];
    form.name = name_of(param, slot);
    form.layout = layout_of(owner.spec(slot), format);
    form.bytes = storage_bytes(format, owner.elements);
    form.shape = optimizer_.store.shape_of(owner, slot).data();
    form.ndim = std::ssize(optimizer_.store.shape_of(owner, slot));
    const bool row_major =
        optimizer_.store.prefers_row_major(owner, slot, format, optimizer_.options_of(owner));
    const optim_tensor* memory = binding_.allocate(static_cast<int64_t>(param), form, row_major);
    if (memory == nullptr) fail(Fault::kMemory, "the framework has no memory for the state");
    return tensor(memory, "the memory for a slot", optimizer_.spaces);
  }

  void retire(size_t param, size_t slot, Owner owner) noexcept override {
    binding_.retire(static_cast<int64_t>(param), name_of(param, slot),
                    static_cast<optim_owner>(owner));
  }

  Loan lend(int64_t device_index, int64_t bytes) override {
    Loan loan;
    const optim_tensor* memory = binding_.lend(device_index, bytes, loan.owner);
    if (memory == nullptr) fail(Fault::kMemory, "the framework cannot lend ", bytes, " bytes");
    loan.address = tensor(memory, "the framework's memory", optimizer_.spaces).address();
    return loan;
  }

 private:
  [[nodiscard]] const char* name_of(size_t param, size_t slot) const {
    return optimizer_.store.params()[param]
        .spec(slot)
        .name.data();  // NOLINT(*-stringview-data-usage): a C string.
  }

  Optimizer& optimizer_;
  optim_allocator& binding_;
};

}  // namespace

optim_status optim_set_allocator(optim_optimizer* optimizer, optim_allocator* allocator) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    optimizer->allocator = std::make_unique<BindingsAllocator>(target, *allocator);
    target.store.set_allocator(optimizer->allocator.get());
    target.spaces.set_lender(optimizer->allocator.get());
  });
}
