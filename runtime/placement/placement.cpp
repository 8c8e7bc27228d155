#include "runtime/placement/placement.h"

#include <iterator>
#include <map>

#include "runtime/engine/convert.h"

namespace optim {
namespace {

// A disk's frames are copied twice by the CPU, and so are kept small enough for its cache. A GPU's
// are long, to hide what each transfer costs to start.
constexpr int64_t kDiskFrame = Streamer::kSmallestFrame;
constexpr int64_t kGpuFrame = int64_t{16} << 20;

SlotSet needs_of(std::span<const SlotSet> needs, size_t param) {
  return needs.empty() ? SlotSet() : needs[param];
}

}  // namespace

bool Placement::computes_on_host() const {
  return offloads() && whole().word(kOffloadCompute) == "host";
}

bool Placement::has_offload_tier(const Param& param) const {
  return offloads() && (param.home != nullptr || whole().word(kOffload) == "disk");
}

bool Placement::disk_is_in_memory() const {
  return whole().word(kOffload) == "disk" && spaces_.is_in_memory(whole().word(kOffloadDir));
}

Pool& Placement::offload_pool(const Param& param) {
  if (whole().word(kOffload) == "disk") return spaces_.disk(whole().word(kOffloadDir));
  return whole().flag(kPinMemory) ? param.home->pinned() : heap();
}

bool Placement::may_leave(size_t slot) const {
  const SlotKind kind = store_.specs()[slot].kind;
  return (kind == SlotKind::kMoment && whole().flag(kOffloadState)) ||
         (kind == SlotKind::kResidual && whole().flag(kOffloadMaster)) ||
         (kind == SlotKind::kGradSum && whole().flag(kOffloadAccumulators));
}

// With offload, all but the scalars are the library's, which alone can move them in mid-step.
Pool* Placement::pool_for(const Param& param, size_t slot, bool offloaded) {
  const bool is_scalar = store_.specs()[slot].is_scalar();
  if (store_.has_allocator() && (is_scalar || !offloads())) return nullptr;
  if (is_scalar) return &heap();
  if (offloaded) return &offload_pool(param);
  // State changes pools when offload is turned on, or the slots that stay would keep its slabs.
  return param.home != nullptr && offloads() ? &param.home->loose_memory() : &pool_of(param.home);
}

Pool* Placement::spare_pool(const Param& param, size_t slot) {
  return pool_for(param, slot, has_offload_tier(param) && may_leave(slot));
}

Slot Placement::allocate(Param& param, size_t slot, Format format) {
  return store_.allocate(param, slot, spare_pool(param, slot), format);
}

void Placement::provide(Param& param, size_t slot) {
  const Format format = store_.wanted_format(param, slot, group_of(param));
  if (store_.movable(param).has(slot) && param.slots[slot].tensor().format == format) return;
  store_.move(param, slot, group_of(param), allocate(param, slot, format));
}

bool Placement::can_overwrite(const Param& param, size_t slot, Format format) {
  const Slot& held = param.slots[slot];
  if (held.tensor().format != format) return false;
  Pool* pool = spare_pool(param, slot);
  // A disk that the options no longer name may be the one that failed.
  if (is_on_disk(held.tensor().place)) return held.pool() == pool;
  return (held.pool() == nullptr) == (pool == nullptr);
}

void Placement::note_bound(const Param& param, size_t slot) {
  if (!store_.has_allocator()) return;
  const SlotSpec& spec = store_.specs()[slot];
  const Group& group = group_of(param);
  if (spec.accumulates() && whole().integer(kAccumulationSteps) == 1) request_release();
  if (spec.is_scalar()) return;
  const bool is_stale = slot == param.residual() && !store_.slots_of_update(param, group).has(slot);
  converts_ |= is_stale || !param.slots[slot].holds(store_.wanted_format(param, slot, group));
}

Budget::Rank Placement::rank_of(const Param& param, size_t slot, int64_t bytes) const {
  using enum Budget::Rank;
  if (!may_leave(slot) || (param.held - store_.movable(param)).has(slot)) return kFixed;
  if (param.priority != 0) return param.priority > 0 ? kPrefetched : kEvicted;
  if (bytes < whole().integer(kMinOffloadBytes)) return kSmall;
  // An accumulator would cross with every micro-batch, and the rest only once.
  return store_.specs()[slot].accumulates() ? kAccumulator : kOrdinary;
}

template <typename BytesOf>
void Placement::share_out(Budget& budget, const BytesOf& bytes_of, bool planning) const {
  budget.clear();
  for (size_t index = 0; const Param& param : store_.params()) {
    // A plan takes a weight that it has not seen to be where offload applies.
    const bool has_tier = has_offload_tier(param) || (planning && offloads() && !param.seen);
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      const int64_t bytes = store_.specs()[slot].is_scalar() ? 0 : bytes_of(param, slot);
      if (bytes == 0) continue;
      const Budget::Rank rank = has_tier ? rank_of(param, slot, bytes) : Budget::Rank::kFixed;
      budget.add({param.home, rank, -param.priority, bytes, index, slot});
    }
    ++index;
  }
  const bool limited = whole().has(kMemoryBudget);
  budget.share_out(
      {limited ? std::optional(whole().integer(kMemoryBudget)) : std::nullopt,
       {whole().flag(kOffloadOverlap) ? Residency::kMaxFrames : 1,
        whole().word(kOffload) == "cpu" ? kGpuFrame : kDiskFrame, whole().flag(kPinMemory)}});
  if (limited && budget.bytes_on_host() > whole().integer(kMemoryBudget) && disk_is_in_memory()) {
    refuse("a memory_budget of ", whole().integer(kMemoryBudget), " bytes cannot be kept: '",
           Disk::path_of(whole().word(kOffloadDir)),
           "' is itself in memory; set offload_dir to a folder on a disk");
  }
}

int64_t Placement::plan_resident(
    const std::function<int64_t(const Param&, size_t)>& bytes_of) const {
  Budget budget;
  share_out(budget, bytes_of, /*planning=*/true);
  return budget.resident_bytes() + (disk_is_in_memory() ? budget.bytes_leaving_host() : 0);
}

void Placement::choose_tiers(std::span<const SlotSet> needs) {
  const auto bytes_of = [&](const Param& param, size_t slot) {
    if (param.slots[slot].exists()) return param.slots[slot].bytes();
    const bool is_needed = needs_of(needs, &param - store_.params().data()).has(slot);
    return is_needed ? store_.wanted_bytes(param, slot, group_of(param)) : 0;
  };
  share_out(budget_, bytes_of, /*planning=*/false);
  for (Param& param : store_.params()) param.offloaded = {};
  for (const Budget::Claim& claim : budget_.claims()) {
    if (!claim.stays) store_.params()[claim.param].offloaded.set(claim.slot);
  }
  spaces_.streamer().configure(budget_.frames());
}

void Placement::await_new_budget() {
  spaces_.streamer().configure({1, Streamer::kSmallestFrame, whole().flag(kPinMemory)});
  chose_ = true;
}

void Placement::move_all(std::span<const SlotSet> needs, bool offloaded) {
  std::vector<Move> moves;
  for (size_t index = 0; Param& param : store_.params()) {
    const SlotSet needed = needs_of(needs, index);
    store_.look_ahead(index++, needed);
    const SlotSet own = store_.movable(param) | (needed - param.held);
    for (const size_t slot : offloaded ? own & param.offloaded : own - param.offloaded) {
      const Slot& held = param.slots[slot];
      Pool* pool = pool_for(param, slot, offloaded);
      const auto has_left_home = [&] {
        return needed.has(slot) && !store_.specs()[slot].is_scalar() && param.elements > 0 &&
               held.tensor().queue() != param.home;
      };
      if (pool != nullptr ? held.pool() == pool : param.lent.has(slot) && !has_left_home())
        continue;
      const Format wanted = store_.wanted_format(param, slot, group_of(param));
      moves.push_back({&param, slot, pool, held.exists() ? held.tensor().format : wanted});
    }
  }
  if (moves.empty()) return;
  // A slot at a time puts a binding's counts side by side in memory. Every step reads them all.
  if (store_.has_allocator()) std::ranges::stable_sort(moves, {}, &Move::slot);
  // What may be evicted later shares no large slab, which it would keep from being freed.
  std::map<Pool*, std::vector<int64_t>> sizes;
  for (const auto& [param, slot, pool, format] : moves) {
    if (pool == nullptr || (!offloaded && offloads())) continue;
    sizes[pool].push_back(storage_bytes(format, param->elements));
  }
  for (const auto& [pool, each] : sizes) pool->expect(each);
  if (!offloaded) spaces_.streamer().release_frames();
  carry_out(moves);
  spaces_.close_empty_disks();
}

// Other code sees a binding's state, so all its memory is taken first, and a failure leaves every
// slot as it was. The library's own go one at a time, in the least memory, and the next step goes
// on where a failure stopped.
void Placement::carry_out(std::span<const Move> moves) {
  std::vector<Slot> taken;
  const auto take = [&](const Move& move) {
    return store_.allocate(*move.param, move.slot, move.pool, move.format);
  };
  if (store_.has_allocator()) std::ranges::transform(moves, std::back_inserter(taken), take);
  for (size_t i = 0; const Move& move : moves) {
    store_.move(*move.param, move.slot, group_of(*move.param),
                taken.empty() ? take(move) : std::move(taken[i++]));
  }
}

// What leaves makes room for what comes.
void Placement::arrange(std::span<const SlotSet> needs) {
  spaces_.check_disks();
  const bool constrained = offloads() || whole().has(kMemoryBudget);
  if (constrained || chose_) choose_tiers(needs);
  chose_ = constrained;
  if (constrained) move_all(needs, /*offloaded=*/true);
  move_all(needs, /*offloaded=*/false);
}

void Placement::convert() {
  if (!converts_) return;
  const auto for_each_tensor = [&](const auto& visit) {
    for (Param& param : store_.params()) {
      for (const size_t slot : store_.movable(param)) {
        if (store_.specs()[slot].is_scalar()) continue;
        const bool is_stale =
            slot == param.residual() && !store_.slots_of_update(param, group_of(param)).has(slot);
        visit(param, slot,
              is_stale ? Format::kNone : store_.wanted_format(param, slot, group_of(param)));
      }
    }
  };
  // A GPU's slab is freed only when all its slots have left. So there, those that keep their width
  // move out too, and arrange() then packs them all into new slabs.
  bool repacks = false;
  for_each_tensor([&](Param& param, size_t slot, Format wanted) {
    repacks |= wanted != Format::kNone && !param.slots[slot].holds(wanted);
  });
  repacks = repacks && !offloads() && !store_.has_allocator();

  std::vector<Move> moves;
  for_each_tensor([&](Param& param, size_t slot, Format wanted) {
    if (wanted == Format::kNone) return;
    if (repacks && param.home != nullptr) {
      moves.push_back({&param, slot, &param.home->loose_memory(), wanted});
    } else if (!param.slots[slot].holds(wanted)) {
      moves.push_back({&param, slot, spare_pool(param, slot), wanted});
    }
  });
  carry_out(moves);
  for_each_tensor([&](Param& param, size_t slot, Format wanted) {
    if (wanted == Format::kNone) store_.forget(param, slot);
  });
  converts_ = false;
}

void Placement::release_accumulators(const Window& window) {
  if (!releases_ || window.next() != Window::Phase::kDirect) return;
  releases_ = false;
  for (Param& param : store_.params()) {
    for (const size_t slot : (store_.movable(param) & param.accumulators()))
      store_.forget(param, slot);
  }
}

OffloadReport Placement::report() const {
  OffloadReport report{.frames = spaces_.streamer().frame_bytes_held(),
                       .traffic = spaces_.streamer().traffic};
  for (const Param& param : store_.params()) {
    const auto count = [&](const Tensor& held) {
      const bool on_disk =
          is_on_disk(held.place) && !static_cast<const Disk*>(held.place.space)->is_in_memory();
      const bool on_host = queue_of(held.place) == nullptr && param.home != nullptr;
      (on_disk ? report.disk : on_host ? report.host : report.resident) += held.bytes();
    };
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      if (!store_.specs()[slot].is_scalar()) count(param.slots[slot].tensor());
    }
    count(param.parked.tensor());
  }
  return report;
}

}  // namespace optim
