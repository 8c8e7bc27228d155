// The parameters of an optimizer, and the slots of state that each has.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "runtime/error.h"
#include "runtime/options/group.h"
#include "runtime/state/allocator.h"
#include "runtime/state/slot.h"
#include "runtime/state/slot_set.h"

namespace optim {

enum class SlotKind : uint8_t { kStep, kMoment, kCarried, kResidual, kGradSum, kGradCount };

struct SlotSpec {
  std::string_view name;  // Of a C string.
  SlotKind kind;
  bool non_negative = false;
  int min_bits = 32;

  [[nodiscard]] bool is_count() const {
    return kind == SlotKind::kStep || kind == SlotKind::kGradCount;
  }
  // One f64, in host memory.
  [[nodiscard]] bool is_scalar() const { return is_count() || kind == SlotKind::kCarried; }
  [[nodiscard]] bool accumulates() const { return kind >= SlotKind::kGradSum; }
};

// Those of every rule. Its own come after the first.
inline constexpr std::array kCommonSlots{
    SlotSpec{"step", SlotKind::kStep}, SlotSpec{"residual", SlotKind::kResidual},
    SlotSpec{"grad_sum", SlotKind::kGradSum}, SlotSpec{"grad_count", SlotKind::kGradCount}};

// What every step reads comes first.
struct Param {
  Shape shape;  // The store's.
  int64_t elements;
  int64_t elsewhere = 0;  // If it is a shard, the elements of the whole that it lacks.
  Format format;
  size_t group;
  // The step count, the rule's moments, its carried number if it has one, and the three below.
  std::vector<Slot> slots;

  // The slots that exist; those of them that are the caller's; and those that have been created,
  // and not yet updated.
  SlotSet held = {}, lent = {}, fresh = {};
  SlotSet shared = {};     // Those of the caller's that other processes use too.
  SlotSet offloaded = {};  // Those that belong a tier away.

  Queue* home = nullptr;  // Where its weight was last seen; null for the host.
  bool seen = false;      // Whether its weight has been, with its data.
  Slot parked = {};       // Its weight, while the caller has none.
  int64_t priority = 0;   // Positive once prefetched, the later the higher; negative once evicted.
  int64_t arrival = 0;    // From 1, in the order in which their state was first placed.
  bool frozen = false;    // To plans only.
  int64_t replicas = 1;   // How many processes have it, and add its norm to a common one.
  std::string name;

  static constexpr size_t kStep = 0;
  static constexpr size_t kFirstMoment = 1;
  [[nodiscard]] size_t residual() const { return slots.size() - 3; }
  [[nodiscard]] size_t grad_sum() const { return slots.size() - 2; }
  [[nodiscard]] size_t grad_count() const { return slots.size() - 1; }
  [[nodiscard]] SlotSet accumulators() const { return SlotSet(3U << grad_sum()); }

  [[nodiscard]] Owner owner_of(size_t slot) const {
    return lent.has(slot) ? Owner::kCaller : held.has(slot) ? Owner::kLibrary : Owner::kNone;
  }
  [[nodiscard]] bool in_window() const {
    return held.has(grad_count()) && slots[grad_count()].count() > 0;
  }
  // That of the whole tensor, if this is a shard.
  [[nodiscard]] int whole_state_bits(const Group& options) const {
    return elements + elsewhere < options.integer(kMinQuantizedSize) ? 32 : options.state_bits();
  }
  [[nodiscard]] int state_bits(const Group& options) const {
    // Padding a sliver of a tensor to a whole block would save little, or cost more.
    const bool sliver = elsewhere > 0 && elements > 0 && elements < abi::kBlock;
    return sliver ? 32 : whole_state_bits(options);
  }

  void check_shape(const Tensor& tensor, const char* role) const;
  void check_weight(const Tensor& weight) const;
  void check_not_parked(const char* before_it_is) const;
};

// The scalars that an update advances. They are a value, so that they can be put back.
struct Clock {
  double step;
  double carried;  // 0 for a rule without one.

  bool operator==(const Clock&) const = default;
};

// Plain bytes as the packed moment of that shape. Absent if they are not its size at 8 or 4 bits.
Tensor as_packed(const Tensor& bytes, Shape shape, bool non_negative);

// For the value of "step" or "grad_count".
void check_counter(const Param& param, std::string_view slot, double count);

class Store {
 public:
  explicit Store(const abi::Rule& rule);

  // Adds all or none. An empty list of names, or a null name, stands for the parameter's number.
  void add(size_t group, std::span<const char* const> names, std::span<const Tensor> tensors);
  void remove_from(size_t first);

  [[nodiscard]] std::span<Param> params() { return params_; }
  [[nodiscard]] std::span<const Param> params() const { return params_; }
  [[nodiscard]] const std::vector<SlotSpec>& specs() const { return specs_; }
  // By a caller's number.
  [[nodiscard]] const Param& at(int64_t index) const {
    return item_at(params_, index, "parameter");
  }
  [[nodiscard]] Param& at(int64_t index) {
    return const_cast<Param&>(std::as_const(*this).at(index));
  }
  // That a call brings one tensor for each parameter.
  void check_count(int64_t tensors) const;
  [[nodiscard]] size_t find_slot(std::string_view name) const;
  [[nodiscard]] SlotSet moments() const { return moments_; }

  void set_allocator(Allocator* allocator) { allocator_ = allocator; }
  [[nodiscard]] bool has_allocator() const { return allocator_ != nullptr; }
  // The slots that the library may move, convert or drop.
  [[nodiscard]] SlotSet movable(const Param& param) const {
    return param.held - (has_allocator() ? param.shared : param.lent);
  }

  // What the group's options call for.
  [[nodiscard]] Format wanted_format(const Param& param, size_t slot, const Group& options) const;
  [[nodiscard]] int64_t wanted_bytes(const Param& param, size_t slot, const Group& options) const;
  [[nodiscard]] SlotSet slots_of_update(const Param& param, const Group& options) const;

  // The caller's tensor as a view of that slot, in whichever of the slot's formats it has.
  [[nodiscard]] Tensor interpret(const Param& param, size_t slot, const Tensor& memory) const;
  // The same, in a format that the slot can be kept in.
  [[nodiscard]] Tensor interpret_stored(const Param& param, size_t slot,
                                        const Tensor& memory) const;

  // Setting it needs the slots that an update uses to exist.
  [[nodiscard]] Clock clock(const Param& param) const;
  void set_clock(Param& param, const Clock& clock);

  // For a walk through the parameters that is at `index`: asks the cache for these slots of a later
  // one. GCC drops a call that only prefetches, unless it is inlined.
  [[gnu::always_inline]] void look_ahead(size_t index, SlotSet slots) const {
    constexpr size_t kDistance = 8;
    if (index + kDistance >= params_.size()) return;
    const Param& later = params_[index + kDistance];
    for (const size_t slot : (slots & later.held)) {
      __builtin_prefetch(&later.slots[slot]);
      __builtin_prefetch(&later.slots[slot].tensor().place);
    }
  }

  // These take interpreted tensors. A slot that does not exist has the options' initial value.
  void read(const Param& param, size_t slot, const Tensor& out, const Group& options) const;
  void bind(Param& param, size_t slot, const Tensor& memory);  // An absent one forgets the slot.
  void move_to_caller(Param& param, size_t slot, const Tensor& memory, const Group& options);

  // Uninitialised. With no `pool`, it is the allocator's.
  [[nodiscard]] Slot allocate(Param& param, size_t slot, Pool* pool, Format format) const;
  // Fills new memory with the slot's values, and makes it the slot.
  void move(Param& param, size_t slot, const Group& options, Slot memory);
  void replace(Param& param, size_t slot, Slot replacement);
  void forget(Param& param, size_t slot) {
    if (param.held.has(slot)) replace(param, slot, {});
  }
  // Forgets all that were made for an update which then did not happen.
  void forget_fresh();
  // Forgets a movable slot, or fills the caller's with initial values.
  void start_afresh(Param& param, size_t slot, const Group& options);

  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] int64_t peak_bytes() const { return peak_bytes_; }
  void reset_peak() { peak_bytes_ = bytes_; }

  // Counts the times that a slot has gone, or a tensor has left an address that a graph may hold.
  [[nodiscard]] int64_t departures() const { return departures_; }
  void note_departure() { ++departures_; }

  bool in_graphs = false;          // Whether any has ever been captured.
  int64_t other_weight_bytes = 0;  // Of weights that were never added, for plans.

 private:
  void put(Param& param, size_t slot, Slot replacement);
  [[nodiscard]] double initial_value(size_t slot, const Group& options) const;
  [[nodiscard]] size_t carried_slot() const { return specs_.size() - 4; }
  // `beside` is held at the same time as all present state.
  void note_peak(int64_t beside = 0) { peak_bytes_ = std::max(peak_bytes_, bytes_ + beside); }

  Allocator* allocator_ = nullptr;
  abi::Carried carried_;
  std::vector<SlotSpec> specs_;
  SlotSet moments_;
  std::set<std::vector<int64_t>> shapes_;  // Models have few, which so stay in the cache.
  std::vector<Param> params_;
  std::unordered_set<std::string> names_;
  int64_t bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t departures_ = 0;
};

// ---- Inline, since a step on small tensors does little but ask these.

inline Format Store::wanted_format(const Param& param, size_t slot, const Group& options) const {
  const SlotSpec& spec = specs_[slot];
  if (spec.is_scalar()) return Format::kF64;
  if (spec.kind == SlotKind::kResidual) {
    return options.integer(kMasterBits) == 24 ? Format::kFraction8 : Format::kFraction16;
  }
  const int bits = spec.min_bits < 32 ? std::max(param.state_bits(options), spec.min_bits) : 32;
  if (bits == 32 && param.format == Format::kF64) return Format::kF64;
  return abi::moment_format(bits, spec.non_negative);
}

inline int64_t Store::wanted_bytes(const Param& param, size_t slot, const Group& options) const {
  return storage_bytes(wanted_format(param, slot, options),
                       specs_[slot].is_scalar() ? 1 : param.elements);
}

inline SlotSet Store::slots_of_update(const Param& param, const Group& options) const {
  SlotSet slots = SlotSet::of(Param::kStep) | SlotSet(options.variant() << Param::kFirstMoment);
  if (carried_.name != nullptr) slots.set(carried_slot());
  if (is_half(param.format) && options.integer(kMasterBits) > 16) slots.set(param.residual());
  return slots;
}

inline Clock Store::clock(const Param& param) const {
  const bool held = carried_.name != nullptr && param.held.has(carried_slot());
  return {param.slots[Param::kStep].count(),
          held ? param.slots[carried_slot()].count() : carried_.initial};
}

}  // namespace optim
