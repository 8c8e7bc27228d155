#include "capi/boundary.h"
#include "runtime/packs/loader.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_load_pack(const char* path) {
  return guarded([&] { packs::load(required(path, "path")); });
}
