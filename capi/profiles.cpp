// Profiles, and the power governor.
#include "capi/boundary.h"
#include "runtime/optimizer/memory_plan.h"
#include "runtime/profiles/profile.h"

using namespace optim;
using namespace optim::capi;

namespace {

template <typename Number>
std::optional<Number> unless_detected(Number number) {
  return number == OPTIM_DETECT ? std::nullopt : std::optional(number);
}

optim_dtype advised_dtype(Format format) {
  if (!is_compressed(format)) return format == Format::kNone ? OPTIM_NONE : dtype_of(format);
  return OPTIM_Q2 + static_cast<optim_dtype>(format) - static_cast<optim_dtype>(Format::kInt2);
}

template <typename Choose>
optim_status use_profile(optim_optimizer* optimizer, optim_profile* out, const Choose& choose) {
  return guarded([&] {
    Optimizer& target = core(optimizer);
    const Output output(out, "profile");
    const Profile profile = choose(target);
    std::string keys = profile.keys();
    std::string text = profile.text();
    profile.apply_to(target);
    optimizer->profile_keys = std::move(keys);
    optimizer->profile_text = std::move(text);
    output.set({.struct_size = 0,
                .weight_dtype = advised_dtype(profile.weights),
                .grad_dtype = advised_dtype(profile.grads),
                .threads = profile.threads.value_or(0),
                .slice_ms = profile.slice_ms.value_or(0),
                .total_bytes = profile.total_bytes,
                .keys = optimizer->profile_keys.c_str(),
                .text = optimizer->profile_text.c_str()});
  });
}

}  // namespace

optim_status optim_declare_frozen(optim_optimizer* optimizer, const int64_t* params, int64_t count,
                                  int64_t other_bytes) {
  return guarded(
      [&] { declare_frozen(core(optimizer).store, array(params, count, "params"), other_bytes); });
}

optim_status optim_use_gpu_profile(optim_optimizer* optimizer, int64_t memory_bytes,
                                   int32_t compute_capability, int64_t device_index,
                                   optim_profile* profile) {
  return use_profile(optimizer, profile, [&](const Optimizer& target) {
    return gpu_profile(
        target, {unless_detected(memory_bytes), unless_detected(compute_capability), device_index});
  });
}

optim_status optim_use_mobile_profile(optim_optimizer* optimizer, int64_t memory_bytes,
                                      int32_t cores, double latency_ms, optim_profile* profile) {
  return use_profile(optimizer, profile, [&](const Optimizer& target) {
    return mobile_profile(target, memory_bytes, cores, latency_ms);
  });
}

optim_status optim_use_edge_profile(optim_optimizer* optimizer, int64_t memory_bytes,
                                    double power_budget, int32_t bits, optim_profile* profile) {
  return use_profile(optimizer, profile, [&](const Optimizer& target) {
    return edge_profile(target, memory_bytes, power_budget, bits);
  });
}

optim_status optim_report_power(optim_optimizer* optimizer, double watts) {
  return guarded([&] { core(optimizer).progress.report_power(watts); });
}

optim_status optim_get_power(const optim_optimizer* optimizer, optim_power* power) {
  return guarded([&] {
    const Optimizer& source = core(optimizer);
    source.progress.check_governed();
    const Governor& governor = source.progress.governor;
    Output(power, "power")
        .set({.struct_size = 0,
              .bits = governor.bits(),
              .grad_dtype = advised_dtype(gradient_format(governor.bits())),
              .estimated = governor.state().last_estimated,
              .watts = governor.state().last_watts,
              .bytes_moved = governor.state().last_bytes});
  });
}
