// The parameters of an optimizer, and the slots of state that each has.
#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "runtime/options/group.h"
#include "runtime/state/slot.h"

namespace optim {

enum class SlotKind : uint8_t { kStep, kMoment, kCarried, kResidual, kGradSum, kGradCount };

struct SlotSpec {
  std::string_view name;  // Of a C string.
  SlotKind kind;
  bool non_negative = false;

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

struct Param {
  std::string name;
  std::vector<int64_t> shape;
  int64_t elements;
  Format format;
  size_t group;
  // The step count, the rule's moments, its carried number if it has one, and the three below.
  std::vector<Slot> slots;

  Queue* home = nullptr;  // Where its weight was last seen; null for the host.
  bool seen = false;      // Whether its weight has been, with its data.
  Slot parked = {};       // Its weight, while the caller has none.
  int64_t wish = 0;       // Positive once prefetched, the later the higher; negative once evicted.
  bool frozen = false;    // To plans only.
  // A bit for each slot: those that the present call uses, and those that are offloaded.
  unsigned needed = 0, away = 0;

  static constexpr size_t kStep = 0;
  static constexpr size_t kFirstMoment = 1;
  [[nodiscard]] size_t residual() const { return slots.size() - 3; }
  [[nodiscard]] size_t grad_sum() const { return slots.size() - 2; }
  [[nodiscard]] size_t grad_count() const { return slots.size() - 1; }

  [[nodiscard]] bool needs(size_t slot) const { return (needed >> slot & 1) != 0; }
  [[nodiscard]] bool is_away(size_t slot) const { return (away >> slot & 1) != 0; }
  [[nodiscard]] bool in_window() const { return slots[grad_count()].count() > 0; }
  [[nodiscard]] int state_bits(const Group& options) const {
    return elements < options.integer(kMinQuantizedSize) ? 32 : options.state_bits();
  }
};

// The scalars that an update advances. They are a value, so that they can be put back.
struct Clock {
  double step;
  double carried;  // 0 for a rule without one.

  bool operator==(const Clock&) const = default;
};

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
  [[nodiscard]] size_t find_slot(std::string_view name) const;

  // What the group's options call for.
  [[nodiscard]] Format wanted_format(const Param& param, size_t slot, const Group& options) const;
  [[nodiscard]] int64_t wanted_bytes(const Param& param, size_t slot, const Group& options) const;
  [[nodiscard]] bool used_by_update(const Param& param, size_t slot, const Group& options) const;
  // A bit for each of those.
  [[nodiscard]] unsigned slots_of_update(const Param& param, const Group& options) const;

  // The caller's tensor as a view of that slot, in whichever of the slot's formats it has.
  [[nodiscard]] Tensor interpret(const Param& param, size_t slot, const Tensor& memory) const;

  // Setting it needs the slots that an update uses to exist.
  [[nodiscard]] Clock clock(const Param& param) const;
  void set_clock(Param& param, const Clock& clock);

  // These take interpreted tensors. A slot that does not exist has the options' initial value.
  void read(const Param& param, size_t slot, const Tensor& out, const Group& options) const;
  void bind(Param& param, size_t slot, const Tensor& memory);
  void move_to_caller(Param& param, size_t slot, const Tensor& memory, const Group& options);

  // Uninitialised.
  [[nodiscard]] Slot allocate(const Param& param, size_t slot, Pool& pool, Format format) const;
  void move_to_library(Param& param, size_t slot, const Group& options, Pool& pool, Format format);
  void replace(Param& param, size_t slot, Slot replacement);
  void forget(Param& param, size_t slot) {
    if (param.slots[slot].exists()) replace(param, slot, {});
  }
  // Forgets the library's slot, or fills the caller's with initial values.
  void start_afresh(Param& param, size_t slot, const Group& options);

  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] int64_t peak_bytes() const { return peak_bytes_; }
  void reset_peak() { peak_bytes_ = bytes_; }

 private:
  [[nodiscard]] double initial_value(size_t slot, const Group& options) const;
  [[nodiscard]] size_t carried_slot() const { return specs_.size() - 4; }
  // `beside` is held at the same time as all present state.
  void note_peak(int64_t beside = 0) { peak_bytes_ = std::max(peak_bytes_, bytes_ + beside); }

  abi::Carried carried_;
  std::vector<SlotSpec> specs_;
  std::vector<Param> params_;
  std::unordered_set<std::string> names_;
  int64_t bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace optim
