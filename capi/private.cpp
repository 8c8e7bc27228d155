#include "capi/private.h"

#include "capi/boundary.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_is_given(const optim_optimizer* optimizer, int64_t group, const char* key,
                            int32_t* value) {
  return guarded([&] { *value = core(optimizer).is_given(group, key); });
}

optim_status optim_unset(optim_optimizer* optimizer, int64_t group, const char* key) {
  return guarded([&] { core(optimizer).unset(group, key); });
}

optim_status optim_get_settings(optim_optimizer* optimizer, const char** json) {
  return guarded([&] { *json = (optimizer->progress = core(optimizer).settings()).c_str(); });
}

optim_status optim_load_settings(optim_optimizer* optimizer, const char* text) {
  return guarded([&] { core(optimizer).load_settings(text); });
}
