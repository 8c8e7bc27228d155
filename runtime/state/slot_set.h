// Some of one parameter's slots, a bit for each. A step asks these in place of the slots, of which
// most are absent and each is two cache lines long.
#pragma once

#include <bit>
#include <cstddef>

namespace optim {

class SlotSet {
 public:
  constexpr SlotSet() = default;
  explicit constexpr SlotSet(unsigned bits) : bits_(bits) {}
  static constexpr SlotSet of(size_t slot) { return SlotSet(1U << slot); }

  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }
  [[nodiscard]] constexpr bool has(size_t slot) const { return (bits_ >> slot & 1) != 0; }
  constexpr void set(size_t slot, bool member = true) {
    *this = member ? *this | of(slot) : *this - of(slot);
  }

  constexpr SlotSet operator|(SlotSet other) const { return SlotSet(bits_ | other.bits_); }
  constexpr SlotSet operator&(SlotSet other) const { return SlotSet(bits_ & other.bits_); }
  constexpr SlotSet operator-(SlotSet other) const { return SlotSet(bits_ & ~other.bits_); }
  constexpr bool operator==(const SlotSet&) const = default;

  // It is its own iterator, from the lowest slot up.
  [[nodiscard]] constexpr SlotSet begin() const { return *this; }
  static constexpr SlotSet end() { return {}; }
  constexpr size_t operator*() const { return std::countr_zero(bits_); }
  constexpr void operator++() { bits_ &= bits_ - 1; }

 private:
  unsigned bits_ = 0;
};

}  // namespace optim
