#include "runtime/step/second_pass.h"

#include <utility>

namespace optim {

// For the parameter's next update.
Group::Context SecondPass::context_of(const Param& param, SlotSet needs) const {
  const Clock now = store_.clock(param);
  const int bits = param.state_bits(options_.groups()[param.group]);
  Group::Context context{now.step + 1, now.step == 0, bits, now.carried};
  context.first_update |= !(needs & store_.moments() & param.fresh).empty();
  return context;
}

Plan& SecondPass::prepare(WorkList work, std::span<const SlotSet> needs, Window::Phase phase,
                          std::span<const double> factors, int64_t group, Ledger* ledger) {
  plan_.clear();
  plan_.reserve(work.size());
  advances_.reserve(work.size());
  for (const Work& each : work) {
    const bool chosen =
        group == kAllGroups || std::cmp_equal(store_.params()[each.param].group, group);
    if (chosen && !needs[each.param].empty()) add(each, needs[each.param], phase, factors, ledger);
  }
  plan_.prepare();
  return plan_;
}

void SecondPass::add(const Work& work, SlotSet needs, Window::Phase phase,
                     std::span<const double> factors, Ledger* ledger) {
  const Param& param = store_.params()[work.param];
  Group& group = options_.groups()[param.group];
  store_.look_ahead(work.param, needs);
  Job& job =
      plan_.add(options_.rule().updates[group.variant()], window_gradient(param, work, phase));
  if (needs.has(param.residual())) {
    job.with(work.weight, param.slots[param.residual()].tensor());
  } else {
    job.with(work.weight);
  }
  for (const size_t slot : (needs & store_.moments())) job.with(param.slots[slot].tensor());
  const bool on_host =
      !(param.offloaded & needs).empty() && placement_.computes_on_host() && job.is_contiguous();
  job.on(on_host ? nullptr : param.home).in_group(param.group);
  if (factors.empty()) job.gated();

  job.reading(factors.empty() ? 1 : factors[param.group], group.limit(kMaxGradValue));
  const uint64_t key = fold_key(fold_key(0, options_.whole().integer(kSeed)), work.param);
  if (ledger != nullptr) return ledger->prepare(work.param, job.dithered(key, /*step=*/1));
  const Group::Context context = context_of(param, needs);
  job.with_scalars(group.scalars_at(context)).dithered(key, static_cast<uint64_t>(context.step));
}

void SecondPass::advance(std::span<const SlotSet> needs, bool undoable) {
  advances_.clear();
  for (size_t index = 0; index < needs.size(); ++index) {
    if (needs[index].empty()) continue;
    Param& param = store_.params()[index];
    store_.look_ahead(index, needs[index] - store_.moments());
    const Group::Context context = context_of(param, needs[index]);
    const Clock before{context.step - 1, context.carried};
    store_.set_clock(param, {context.step, options_.groups()[param.group].carried_after(context)});
    if (undoable) advances_.push_back({index, before, store_.clock(param)});
    param.fresh = param.fresh - needs[index];
  }
}

void SecondPass::take_back() {
  for (const auto& [index, before, after] : advances_) {
    // Unless the caller has written to its own slots meanwhile.
    Param& param = store_.params()[index];
    if (store_.clock(param) == after) store_.set_clock(param, before);
  }
}

}  // namespace optim
