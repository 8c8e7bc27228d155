#include "capi/private.h"

#include "capi/boundary.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/engine/convert.h"
#include "runtime/optimizer/memory_plan.h"
#include "runtime/optimizer/steps.h"
#include "runtime/registry.h"

using namespace optim;
using namespace optim::capi;

namespace {

SlotSpec spec_of(const char* rule, const char* slot) {
  const SlotTable table(find_rule(rule));
  return table.specs[table.find(slot)];
}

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

optim_status optim_get_fed(const optim_optimizer* optimizer, int32_t* value) {
  static_assert(static_cast<int>(Fed::kSummed) == OPTIM_FED_SUMMED);
  return guarded([&] { *value = static_cast<int32_t>(core_as_it_stands(optimizer).progress.fed); });
}

optim_status optim_feeding_saves_memory(const optim_optimizer* optimizer, int32_t* value) {
  return guarded([&] { *value = feeding_saves_memory(core_as_it_stands(optimizer)); });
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
    const size_t index = store.at(param).table->find(slot);
    check_writable(store.at(param).slots[index].tensor(), slot);
    store.at(param).shared.set(index);
  });
}

optim_status optim_recode(const char* rule, const char* slot, const optim_tensor* source,
                          const optim_tensor* target) {
  return guarded([&] {
    Spaces& spaces = spaces_of_this_call();
    Tensor from = tensor(source, "source", spaces);
    Tensor to = tensor(target, "target", spaces);
    Tensor& bytes = from.untyped ? from : to;
    const int64_t size = bytes.elements;
    bytes = as_packed(bytes, (from.untyped ? to : from).shape, spec_of(rule, slot));
    if (!bytes.present()) refuse(slot, " is ", size, " bytes, which does not fit its shape");
    check_writable(to, slot);
    if (bytes.elements > 0) copy(from, to);
  });
}

optim_status optim_takes_matrices(const char* rule, int32_t* value) {
  return guarded([&] { *value = find_rule(rule).takes_matrices(); });
}

optim_status optim_summed_axis(const char* rule, const char* slot, int32_t* value) {
  return guarded([&] {
    const abi::Extent extent = spec_of(rule, slot).extent;
    *value = extent == abi::Extent::kRow ? 1 : extent == abi::Extent::kColumn ? 2 : 0;
  });
}

optim_status optim_in_window(const optim_optimizer* optimizer, int64_t index, int32_t* value) {
  return guarded([&] {
    const Param& param = core(optimizer).store.at(index);
    *value = param.in_window() || param.has_rows_in_window() || param.fed;
  });
}

optim_status optim_check_chosen(const optim_optimizer* optimizer, const int64_t* params,
                                int64_t count) {
  return guarded([&] { choose_groups(core(optimizer), array(params, count, "groups")); });
}

optim_status optim_rows_taken(const optim_optimizer* optimizer, int64_t index, int32_t* value) {
  return guarded([&] {
    const Param& param = core(optimizer).store.at(index);
    *value = param.has_rows_in_window() ? OPTIM_ROWS_IN_WINDOW
             : param.sparse             ? OPTIM_ROWS_BEFORE
                                        : OPTIM_ROWS_NEVER;
  });
}

optim_status optim_block_bytes(const char* rule, const char* slot, int32_t bits, int64_t component,
                               int64_t* bytes) {
  return guarded([&] {
    const Format format = spec_of(rule, slot).format_at(bits);
    *bytes = abi::is_packed(format) ? abi::block_bytes(format).at(component) : 0;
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

void optim_take_changed(optim_optimizer* optimizer, std::vector<int64_t>& changed) noexcept {
  changed.clear();
  changed.swap(optimizer->core.changed);
}
