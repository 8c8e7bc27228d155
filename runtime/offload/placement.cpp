#include "runtime/offload/placement.h"

#include <map>

#include "runtime/engine/convert.h"

namespace optim {
namespace {

// A disk's frames are copied twice by the CPU, and so are kept small enough for its cache. A GPU's
// are long, to hide what each transfer costs to start.
constexpr int64_t kDiskFrame = Streamer::kSmallestFrame;
constexpr int64_t kGpuFrame = int64_t{16} << 20;

// Those that the library holds, or is about to.
SlotSet own_slots(const Param& param) { return (param.held | param.needed) - param.lent; }

}  // namespace

bool Placement::computes_on_host() const {
  return offloads() && options_.word(kOffloadCompute) == "host";
}

bool Placement::has_far_tier(const Param& param) const {
  return offloads() && (param.home != nullptr || options_.word(kOffload) == "disk");
}

bool Placement::disk_is_in_memory() const {
  return options_.word(kOffload) == "disk" && spaces_.is_in_memory(options_.word(kOffloadDir));
}

Pool& Placement::far_pool(const Param& param) {
  if (options_.word(kOffload) == "disk") return spaces_.disk(options_.word(kOffloadDir));
  return options_.flag(kPinMemory) ? param.home->pinned() : heap();
}

// State changes pools when offload is turned on, or the slots that stay would keep its slabs.
Pool& Placement::home_pool(const Param& param) const {
  return param.home != nullptr && offloads() ? param.home->loose_memory() : pool_of(param.home);
}

bool Placement::may_leave(size_t slot) const {
  const SlotKind kind = store_.specs()[slot].kind;
  return (kind == SlotKind::kMoment && options_.flag(kOffloadState)) ||
         (kind == SlotKind::kResidual && options_.flag(kOffloadMaster)) ||
         (kind == SlotKind::kGradSum && options_.flag(kOffloadAccumulators));
}

Pool& Placement::spare_pool(const Param& param, size_t slot) {
  if (store_.specs()[slot].is_scalar()) return heap();
  return has_far_tier(param) && may_leave(slot) ? far_pool(param) : home_pool(param);
}

Pool& Placement::wanted_pool(const Param& param, size_t slot) {
  if (store_.specs()[slot].is_scalar()) return heap();
  return param.away.has(slot) ? far_pool(param) : home_pool(param);
}

Budget::Rank Placement::rank_of(const Param& param, size_t slot, int64_t bytes) const {
  using enum Budget::Rank;
  if (!may_leave(slot) || param.slots[slot].owner() == Owner::kCaller) return kFixed;
  if (param.wish != 0) return param.wish > 0 ? kPrefetched : kEvicted;
  if (bytes < options_.integer(kMinOffloadBytes)) return kSmall;
  // An accumulator would cross with every micro-batch, and the rest only once.
  return store_.specs()[slot].accumulates() ? kAccumulator : kOrdinary;
}

template <typename BytesOf>
void Placement::settle(Budget& budget, const BytesOf& bytes_of, bool planning) const {
  budget.clear();
  for (size_t index = 0; const Param& param : store_.params()) {
    // A plan takes a weight that it has not seen to be where offload applies.
    const bool has_tier = has_far_tier(param) || (planning && offloads() && !param.seen);
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      const int64_t bytes = store_.specs()[slot].is_scalar() ? 0 : bytes_of(param, slot);
      if (bytes == 0) continue;
      const Budget::Rank rank = has_tier ? rank_of(param, slot, bytes) : Budget::Rank::kFixed;
      budget.add({param.home, rank, -param.wish, bytes, index, slot});
    }
    ++index;
  }
  const bool limited = options_.has(kMemoryBudget);
  budget.settle(
      {limited ? std::optional(options_.integer(kMemoryBudget)) : std::nullopt,
       {options_.flag(kOffloadOverlap) ? Residency::kMaxFrames : 1,
        options_.word(kOffload) == "cpu" ? kGpuFrame : kDiskFrame, options_.flag(kPinMemory)}});
  if (limited && budget.bytes_on_host() > options_.integer(kMemoryBudget) && disk_is_in_memory()) {
    refuse("a memory_budget of ", options_.integer(kMemoryBudget), " bytes cannot be kept: '",
           Disk::path_of(options_.word(kOffloadDir)),
           "' is itself in memory; set offload_dir to a folder on a disk");
  }
}

int64_t Placement::plan_resident(
    const std::function<int64_t(const Param&, size_t)>& bytes_of) const {
  Budget budget;
  settle(budget, bytes_of, /*planning=*/true);
  return budget.resident_bytes() + (disk_is_in_memory() ? budget.bytes_leaving_host() : 0);
}

void Placement::choose(std::span<const Group> groups) {
  const auto bytes_of = [&](const Param& param, size_t slot) {
    if (param.slots[slot].exists()) return param.slots[slot].bytes();
    return param.needed.has(slot) ? store_.wanted_bytes(param, slot, groups[param.group]) : 0;
  };
  settle(budget_, bytes_of, /*planning=*/false);
  for (Param& param : store_.params()) param.away = {};
  for (const Budget::Claim& claim : budget_.claims()) {
    if (!claim.stays) store_.params()[claim.param].away.set(claim.slot);
  }
  spaces_.streamer().configure(budget_.frames());
}

void Placement::await_new_budget() {
  spaces_.streamer().configure({1, Streamer::kSmallestFrame, options_.flag(kPinMemory)});
  chose_ = true;
}

void Placement::move_all(std::span<const Group> groups, bool away) {
  const auto for_each_move = [&](const auto& visit) {
    for (Param& param : store_.params()) {
      for (const size_t slot :
           away ? own_slots(param) & param.away : own_slots(param) - param.away) {
        Pool& pool = wanted_pool(param, slot);
        if (param.slots[slot].pool() != &pool) visit(param, slot, pool);
      }
    }
  };
  const auto format_of = [&](const Param& param, size_t slot) {
    const Slot& held = param.slots[slot];
    return held.exists() ? held.tensor().format
                         : store_.wanted_format(param, slot, groups[param.group]);
  };
  std::map<Pool*, std::vector<int64_t>> sizes;
  for_each_move([&](const Param& param, size_t slot, Pool& pool) {
    sizes[&pool].push_back(storage_bytes(format_of(param, slot), param.elements));
  });
  if (sizes.empty()) return;
  // What may be evicted later shares no large slab, which it would keep from being freed.
  for (const auto& [pool, each] : sizes) {
    if (away || !offloads()) pool->expect(each);
  }
  if (!away) spaces_.streamer().release_frames();
  for_each_move([&](Param& param, size_t slot, Pool& pool) {
    store_.move_to_library(param, slot, groups[param.group], pool, format_of(param, slot));
  });
  spaces_.close_empty_disks();
}

// What leaves makes room for what comes.
void Placement::arrange(std::span<const Group> groups) {
  spaces_.check_disks();
  const bool constrained = offloads() || options_.has(kMemoryBudget);
  if (constrained || chose_) choose(groups);
  chose_ = constrained;
  if (constrained) move_all(groups, /*away=*/true);
  move_all(groups, /*away=*/false);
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
