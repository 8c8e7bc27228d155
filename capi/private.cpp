#include "capi/private.h"

#include "capi/boundary.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/engine/convert.h"
#include "runtime/optimizer/steps.h"
#include "runtime/registry.h"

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
    form.layout = layout_of(optimizer_.store.specs()[slot], format);
    form.bytes = storage_bytes(format, optimizer_.store.params()[param].elements);
    const optim_tensor* memory =
        binding_.allocate(static_cast<int64_t>(param), static_cast<int64_t>(slot), form);
    if (memory == nullptr) fail(Fault::kMemory, "the framework has no memory for the state");
    return tensor(memory, "the memory for a slot", optimizer_.spaces);
  }

  void retire(size_t param, size_t slot, Owner owner) noexcept override {
    binding_.retire(static_cast<int64_t>(param), static_cast<int64_t>(slot),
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
  Optimizer& optimizer_;
  optim_allocator& binding_;
};

}  // namespace

optim_status optim_check_option(const char* rule, const char* key, optim_type type, double number,
                                const char* text) {
  return guarded([&] {
    const Schema& schema = Schema::of(find_rule(rule));
    const auto whole = static_cast<int64_t>(type == OPTIM_TYPE_INT ? std::min(number, 0x1p62) : 0);
    const std::array<Value, 5> values{Value(), number != 0, whole, number, std::string_view(text)};
    std::ignore = schema.options()[schema.find(key)].admit(values.at(type));
  });
}

optim_status optim_is_given(const optim_optimizer* optimizer, int64_t group, const char* key,
                            int32_t* value) {
  return guarded([&] { *value = core(optimizer).is_given(group, key); });
}

optim_status optim_unset(optim_optimizer* optimizer, int64_t group, const char* key) {
  return guarded([&] { core(optimizer).unset(group, key); });
}

optim_status optim_get_settings(optim_optimizer* optimizer, const char** json) {
  return guarded([&] {
    optimizer->progress = checkpoint::settings_text(core(optimizer));
    *json = optimizer->progress.c_str();
  });
}

optim_status optim_load_state_dict(optim_optimizer* optimizer, const char* settings,
                                   const optim_tensor* slots, int64_t count) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    std::vector<Tensor> views;
    checkpoint::load_state_dict(target, settings,
                                tensors(slots, count, "slots", target.spaces, views));
  });
}

optim_status optim_make_window_slots(optim_optimizer* optimizer) {
  return guarded([&] { make_window_slots(core(optimizer)); });
}

optim_status optim_declare_shared(optim_optimizer* optimizer, int64_t param, const char* slot) {
  return guarded([&] {
    Store& store = core(optimizer).store;
    store.at(param).shared.set(store.find_slot(slot));
  });
}

optim_status optim_recode(const char* rule, const char* slot, const optim_tensor* source,
                          const optim_tensor* target) {
  return guarded([&] {
    Spaces& spaces = spaces_of_this_call();
    Tensor from = tensor(source, "source", spaces);
    Tensor to = tensor(target, "target", spaces);
    const Store store(find_rule(rule));
    Tensor& bytes = from.untyped ? from : to;
    const int64_t size = bytes.elements;
    bytes = as_packed(bytes, (from.untyped ? to : from).shape,
                      store.specs()[store.find_slot(slot)].non_negative);
    if (!bytes.present()) refuse(slot, " is ", size, " bytes, which does not fit its shape");
    if (bytes.elements > 0) copy(from, to);
  });
}

optim_status optim_block_bytes(const optim_optimizer* optimizer, int64_t index, int64_t slot,
                               int64_t* bytes) {
  return guarded([&] {
    const Optimizer& source = core(optimizer);
    const Param& param = source.store.at(index);
    const SlotSpec& spec = item_at(source.store.specs(), slot, "slot");
    const int bits = std::max(param.whole_state_bits(source.options_of(param)), spec.min_bits);
    const Format format = abi::moment_format(bits, spec.non_negative);
    *bytes = abi::is_packed(format) ? storage_bytes(format, abi::kBlock) : 0;
  });
}

optim_status optim_params_match(const optim_optimizer* optimizer, const optim_tensor* params,
                                int64_t count, int32_t* value) {
  return guarded([&] {
    const auto matches = [](const optim_tensor& tensor, const Param& param) {
      return tensor.dtype == OPTIM_NONE ||
             (tensor.dtype == dtype_of(param.format) &&
              same_shape({tensor.shape, static_cast<size_t>(tensor.ndim)}, param.shape));
    };
    *value = std::ranges::equal(array(params, count, "params"),
                                core_as_it_stands(optimizer).store.params(), matches);
  });
}

optim_status optim_set_allocator(optim_optimizer* optimizer, optim_allocator* allocator) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    optimizer->allocator = std::make_unique<BindingsAllocator>(target, *allocator);
    target.store.set_allocator(optimizer->allocator.get());
    target.spaces.set_lender(optimizer->allocator.get());
  });
}

void optim_take_changed(optim_optimizer* optimizer, std::vector<int64_t>& changed) noexcept {
  changed.clear();
  changed.swap(optimizer->core.changed);
}
