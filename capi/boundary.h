// What every function of the C API shares: the exception barrier, and checks on what C passes in.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "capi/tensors.h"
#include "liboptim.h"
#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"

struct optim_optimizer {
  explicit optim_optimizer(const char* rule) : core(rule) {}

  mutable optim::Optimizer core;  // Even a call that only reads first lets it settle.
  // Reused, so that a steady step allocates nothing.
  std::vector<optim::Tensor> params, grads;
  std::string progress;  // What optim_get_progress() last gave out.
  std::string profile_keys, profile_text;
};

namespace optim::capi {

// Keeps the message of the exception being handled, and returns its status.
optim_status report_exception() noexcept;

template <typename Body>
optim_status guarded(const Body& body) noexcept {
  try {
    body();
    return OPTIM_OK;
  } catch (...) {
    return report_exception();
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name, " is NULL");
  return pointer;
}

// Once for each call, and before its tensors are read.
inline Optimizer& core(const optim_optimizer* optimizer) {
  Optimizer& settled = required(optimizer, "optimizer")->core;
  settled.settle();
  return settled;
}

template <typename T>
std::span<T> array(T* first, int64_t count, const char* name) {
  if (count < 0) refuse("the count of ", name, " is negative: ", count);
  return {count == 0 ? first : required(first, name), static_cast<size_t>(count)};
}

// A struct to fill in. It is checked at once, so that a bad one fails the call before any work.
// Fields that the caller's version lacks are left out; those that this one lacks are left alone.
template <typename Struct>
class Output {
 public:
  Output(Struct* target, const char* name) : target_(required(target, name)) {
    if (target->struct_size < kSmallestSize) {
      refuse(name, "->struct_size is ", target->struct_size, "; set it to the struct's sizeof");
    }
  }

  void set(Struct value) const {
    value.struct_size = target_->struct_size;
    std::memcpy(target_, &value, std::min<size_t>(value.struct_size, sizeof(Struct)));
  }

 private:
  // When a struct first grows, pin its original size here.
  static constexpr size_t kSmallestSize = sizeof(Struct);

  Struct* target_;
};

}  // namespace optim::capi
