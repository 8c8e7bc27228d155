// Puts the library's slots where the options want them: beside their parameters, or a tier away.
#pragma once

#include "runtime/memory/spaces.h"
#include "runtime/offload/budget.h"
#include "runtime/state/store.h"

namespace optim {

struct OffloadReport {
  // Bytes of state and of parked weights, by where they are. A file in memory is not on disk.
  int64_t resident = 0;
  int64_t host = 0;
  int64_t disk = 0;
  int64_t frames = 0;
  Traffic traffic;

  [[nodiscard]] int64_t saved() const { return host + disk == 0 ? 0 : host + disk - frames; }
  [[nodiscard]] double saved_percent() const {
    return saved() == 0
               ? 0
               : 100 * static_cast<double>(saved()) / static_cast<double>(resident + host + disk);
  }
};

class Placement {
 public:
  // `options` are those of the whole optimizer.
  Placement(Spaces& spaces, Store& store, const Group& options)
      : spaces_(spaces), store_(store), options_(options) {}

  [[nodiscard]] bool offloads() const { return options_.has(kOffload); }
  [[nodiscard]] bool computes_on_host() const;
  // Whether there is a tier beyond this parameter's own memory, and offload goes there.
  [[nodiscard]] bool has_far_tier(const Param& param) const;
  Pool& far_pool(const Param& param);

  // For a slot that is made between steps. It is out of the budget's way, if it may be.
  Pool& spare_pool(const Param& param, size_t slot);

  // Until the next arrange(), whatever streams does so through the least memory that it can.
  void await_new_budget();

  // Creates the slots that each Param::needed names, and moves those that are in the wrong place.
  // If it fails, no value has changed.
  void arrange(std::span<const Group> groups);

  // What would stay beside the parameters, if each slot had `bytes_of` it.
  [[nodiscard]] int64_t plan_resident(
      const std::function<int64_t(const Param&, size_t slot)>& bytes_of) const;
  [[nodiscard]] OffloadReport report() const;

 private:
  [[nodiscard]] bool disk_is_in_memory() const;
  [[nodiscard]] bool may_leave(size_t slot) const;
  [[nodiscard]] Budget::Rank rank_of(const Param& param, size_t slot, int64_t bytes) const;
  template <typename BytesOf>
  void settle(Budget& budget, const BytesOf& bytes_of, bool planning) const;
  void choose(std::span<const Group> groups);
  void move_all(std::span<const Group> groups, bool away);
  [[nodiscard]] Pool& home_pool(const Param& param) const;
  Pool& wanted_pool(const Param& param, size_t slot);

  Spaces& spaces_;
  Store& store_;
  const Group& options_;
  Budget budget_;
  bool chose_ = false;  // Whether any Param::away may be set, or the frames be cut down.
};

}  // namespace optim
