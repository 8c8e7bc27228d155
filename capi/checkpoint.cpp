// Checkpoints, and the progress that is part of them.
#include "runtime/checkpoint/checkpoint.h"
#include "capi/boundary.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_save(const optim_optimizer* optimizer, const char* path) {
  return guarded([&] { checkpoint::save(core(optimizer), required(path, "path")); });
}

optim_status optim_load(optim_optimizer* optimizer, const char* path) {
  return guarded([&] { checkpoint::load(core(optimizer), required(path, "path")); });
}

optim_status optim_load_options(optim_optimizer* optimizer, const char* path) {
  return guarded([&] { checkpoint::load_options(core(optimizer), required(path, "path")); });
}

optim_status optim_get_progress(optim_optimizer* optimizer, const char** json) {
  return guarded([&] {
    const Optimizer& source = core(optimizer);
    required(json, "json");
    optimizer->progress = checkpoint::progress_text(source);
    *json = optimizer->progress.c_str();
  });
}

optim_status optim_set_progress(optim_optimizer* optimizer, const char* json) {
  return guarded([&] { checkpoint::set_progress(core(optimizer), required(json, "json")); });
}
