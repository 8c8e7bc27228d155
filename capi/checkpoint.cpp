// Checkpoints, and the progress that is part of them.
#include "capi/boundary.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_save(const optim_optimizer* optimizer, const char* path) {
  return guarded([&] { core(optimizer).save(required(path, "path")); });
}

optim_status optim_load(optim_optimizer* optimizer, const char* path) {
  return guarded([&] { core(optimizer).load(required(path, "path")); });
}

optim_status optim_load_options(optim_optimizer* optimizer, const char* path) {
  return guarded([&] { core(optimizer).load_options(required(path, "path")); });
}

optim_status optim_get_progress(optim_optimizer* optimizer, const char** json) {
  return guarded([&] {
    const Optimizer& source = core(optimizer);
    required(json, "json");
    optimizer->progress = source.progress();
    *json = optimizer->progress.c_str();
  });
}

optim_status optim_set_progress(optim_optimizer* optimizer, const char* json) {
  return guarded([&] { core(optimizer).set_progress(required(json, "json")); });
}
