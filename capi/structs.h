// Structs from programs that were compiled for any release, and so may lack the latest fields.
#pragma once

#include <cstddef>
#include <cstring>

#include "liboptim.h"
#include "runtime/error.h"

namespace optim::capi {

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name, " is NULL");
  return pointer;
}

// The least struct_size, for ever: up to the field that was last when the struct was released.
template <typename Struct>
constexpr size_t kFirstSize = 0;

#define OPTIM_RELEASED_WITH(Struct, last_field) \
  template <>                                   \
  inline constexpr size_t kFirstSize<Struct> =  \
      (offsetof(Struct, last_field) + sizeof(Struct::last_field))

OPTIM_RELEASED_WITH(optim_info, offload_dir);
OPTIM_RELEASED_WITH(optim_memory_plan, total_bytes);
OPTIM_RELEASED_WITH(optim_offload_stats, prefetch_misses);
OPTIM_RELEASED_WITH(optim_option_info, kept_on_load);
OPTIM_RELEASED_WITH(optim_param_info, steps);
OPTIM_RELEASED_WITH(optim_power, bytes_moved);
OPTIM_RELEASED_WITH(optim_profile, text);
OPTIM_RELEASED_WITH(optim_result, loss_scale);
OPTIM_RELEASED_WITH(optim_slot_info, saved);
OPTIM_RELEASED_WITH(optim_stats, advice);
OPTIM_RELEASED_WITH(optim_tensor, device_index);
OPTIM_RELEASED_WITH(optim_window, weight);

// A struct to fill in. It is checked at once, so that a bad one fails the call before any work.
// Fields that the caller's version lacks are left out; those that this one lacks are left alone.
template <typename Struct>
class Output {
  static_assert(kFirstSize<Struct> > 0, "list the struct above");

 public:
  Output(Struct* target, const char* name) : target_(required(target, name)) {
    if (target->struct_size < kFirstSize<Struct>) {
      refuse(name, "->struct_size is ", target->struct_size, "; set it to the struct's sizeof");
    }
  }

  void set(Struct value) const {
    value.struct_size = target_->struct_size;
    if (value.struct_size >= sizeof(Struct)) {
      *target_ = value;  // As below, but in line.
    } else {
      const Struct whole = value;
      std::memcpy(target_, &whole, whole.struct_size);
    }
  }

 private:
  Struct* target_;
};

// Item `index` of the caller's array, in which all have the size of the first. Fields that the
// caller's version lacks are zero. A longer struct is refused, since its fields would be ignored.
template <typename Struct>
Struct input(const Struct* first, size_t index = 0) {
  static_assert(kFirstSize<Struct> > 0, "list the struct above");
  const size_t size = first->struct_size;
  if (size < kFirstSize<Struct>) refuse("struct_size is ", size, "; set it to the struct's sizeof");
  if (size > sizeof(Struct)) {
    refuse("struct_size is ", size, ": it is not set, or is that of a later liboptim");
  }
  Struct item{};
  if (size == sizeof(Struct)) {
    item = first[index];  // As below, but in line.
  } else {
    std::memcpy(&item, reinterpret_cast<const std::byte*>(first) + index * size, size);
  }
  if (item.struct_size != size) {
    refuse("struct_size is ", item.struct_size, ", but that of the first is ", size);
  }
  return item;
}

}  // namespace optim::capi
