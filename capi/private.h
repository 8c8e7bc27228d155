// What only liboptim's own bindings call. It is neither installed nor exported.
#pragma once

#include <memory>
#include <vector>

#include "liboptim.h"

// ---- Options

// optim_set_*() on no optimizer. `number` is read for a bool, an int or a float.
optim_status optim_check_option(const char* rule, const char* key, optim_type type, double number,
                                const char* text);

// Whether the program has set the option, so that it outlasts a load.
optim_status optim_is_given(const optim_optimizer* optimizer, int64_t group, const char* key,
                            int32_t* value);

// Returns a group's option to its default, as if it had never been set.
optim_status optim_unset(optim_optimizer* optimizer, int64_t group, const char* key);

// ---- State dicts

// All that one holds but its tensors. The text is valid until the next call.
optim_status optim_get_settings(optim_optimizer* optimizer, const char** json);

// optim_load() of that, and of a tensor or none for each slot of each parameter. Another library's
// `settings` have only "groups".
optim_status optim_load_state_dict(optim_optimizer* optimizer, const char* settings,
                                   const optim_tensor* slots, int64_t count);

// Makes the slots that the open window's update will use.
optim_status optim_make_window_slots(optim_optimizer* optimizer);

// Other processes use this bound slot, so it must stay where it is. Binding it again undoes this.
optim_status optim_declare_shared(optim_optimizer* optimizer, int64_t param, const char* slot);

// Copies floats to a rule's packed moment, or the reverse.
optim_status optim_recode(const char* rule, const char* slot, const optim_tensor* source,
                          const optim_tensor* target);

// The bytes of one block of a slot of the whole tensor that this is a shard of; 0 if not packed.
optim_status optim_block_bytes(const optim_optimizer* optimizer, int64_t index, int64_t slot,
                               int64_t* bytes);

// Whether each tensor that is present has the shape and dtype that its parameter was added with.
optim_status optim_params_match(const optim_optimizer* optimizer, const optim_tensor* params,
                                int64_t count, int32_t* value);

#ifndef SWIG

// The thread count of the framework that liboptim serves. It holds unless liboptim has its own.
void optim_set_host_threads(int64_t count) noexcept;

// As optim::Allocator, which says when these are called. It outlives its optimizer's last call.
struct optim_allocator {
  virtual ~optim_allocator() = default;
  // Reads the dtype, layout and bytes of `form`. Returns null if it fails.
  virtual const optim_tensor* allocate(int64_t param, int64_t slot,
                                       const optim_slot_info& form) noexcept = 0;
  virtual void retire(int64_t param, int64_t slot, optim_owner owner) noexcept = 0;
  // Bytes on a CUDA device, which last as long as `owner`, and that may outlast the allocator.
  // Returns null if it fails.
  virtual const optim_tensor* lend(int64_t device_index, int64_t bytes,
                                   std::shared_ptr<void>& owner) noexcept = 0;
};
optim_status optim_set_allocator(optim_optimizer* optimizer, optim_allocator* allocator);

// The parameters whose weights have been written, or will be, since this was last asked. It waits
// for nothing.
void optim_take_changed(optim_optimizer* optimizer, std::vector<int64_t>& changed) noexcept;

#endif
