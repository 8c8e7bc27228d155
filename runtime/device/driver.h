// A function of a driver's library, which remembers its name for errors.
#pragma once

#include "runtime/error.h"
#include "runtime/platform/library.h"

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

}  // namespace optim
