// A driver's library, loaded once, and its functions, which remember their names for errors.
#pragma once

#include "runtime/error.h"
#include "runtime/platform/library.h"
#include "runtime/platform/threads.h"

namespace optim {

template <typename Signature>
struct DriverFunction {
  DriverFunction(const platform::Library& library, const char* symbol)
      : call(reinterpret_cast<Signature*>(library.find(symbol))), name(symbol) {
    if (call == nullptr) fail(Fault::kUnsupported, "the GPU's driver is too old: it lacks ", name);
  }

  Signature* call;
  const char* name;
};

// Whether this process was forked after the driver was loaded. It then has none of the driver's
// threads, so work would be queued and never run.
template <typename Driver>
inline bool is_inherited = false;

template <typename Driver>
void check_driver_is_own() {
  if (is_inherited<Driver>) {
    fail(Fault::kState, "this process was forked from one that has used the GPU, and no driver ",
         "survives that: spawn it instead");
  }
}

template <typename Driver>
const Driver& loaded_driver() {
  check_driver_is_own<Driver>();
  static const Driver loaded;
  [[maybe_unused]] static const bool watching =
      platform::call_in_forked_child([] { is_inherited<Driver> = true; });
  return loaded;
}

}  // namespace optim
