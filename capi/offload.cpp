// Offload.
#include "runtime/optimizer/offload.h"
#include "capi/boundary.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_prefetch(optim_optimizer* optimizer, const int64_t* params, int64_t count) {
  return guarded([&] { prefetch(core(optimizer), array(params, count, "params")); });
}

optim_status optim_evict(optim_optimizer* optimizer, const int64_t* params, int64_t count) {
  return guarded([&] { evict(core(optimizer), array(params, count, "params")); });
}

optim_status optim_park(optim_optimizer* optimizer, int64_t param, const optim_tensor* weight) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    optim::park(target, param, tensor(weight, "weight", target.spaces));
  });
}

optim_status optim_fetch(optim_optimizer* optimizer, int64_t param, const optim_tensor* weight) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    optim::fetch(target, param, tensor(weight, "weight", target.spaces));
  });
}

optim_status optim_get_offload_stats(const optim_optimizer* optimizer, optim_offload_stats* stats) {
  return guarded([&] {
    const OffloadReport report = core(optimizer).placement.report();
    const Traffic& traffic = report.traffic;
    Output(stats, "stats")
        .set({.struct_size = 0,
              .resident_bytes = report.resident,
              .host_bytes = report.host,
              .disk_bytes = report.disk,
              .streaming_bytes = report.frames,
              .saved_bytes = report.saved(),
              .saved_percent = report.saved_percent(),
              .transfers_in = traffic.in.transfers,
              .transfers_out = traffic.out.transfers,
              .bytes_in = traffic.in.bytes,
              .bytes_out = traffic.out.bytes,
              .transfer_seconds = traffic.in.seconds + traffic.out.seconds,
              .stall_seconds = traffic.stall_seconds,
              .prefetch_hits = traffic.hits,
              .prefetch_misses = traffic.misses});
  });
}
