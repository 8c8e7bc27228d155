// Accumulation: decides what becomes of each micro-batch.
#pragma once

#include <cstdint>

namespace optim {

class Window {
 public:
  // What the last micro-batch asks of the apply that follows it.
  enum class Phase : uint8_t {
    kIdle,     // Nothing: none has come since the last apply.
    kOpen,     // Report that it was accumulated.
    kDirect,   // Update from the gradients themselves: a window of one needs no accumulators.
    kClosing,  // Update from the accumulators.
  };

  struct Contents {
    int64_t count = 0;
    double weight = 0;
  };

  void configure(int64_t length, bool averages) {
    length_ = length;
    averages_ = averages;
  }

  // The phase that step() would lead to.
  [[nodiscard]] Phase next() const {
    if (contents_.count + 1 < length_) return Phase::kOpen;
    return contents_.count == 0 ? Phase::kDirect : Phase::kClosing;
  }

  void add(double weight, Phase phase) {
    phase_ = phase;
    if (phase == Phase::kDirect) {
      direct_weight_ = weight;
    } else {
      contents_ = {contents_.count + 1, contents_.weight + weight};
    }
  }

  void close() { phase_ = Phase::kClosing; }
  void carry_on() { phase_ = Phase::kIdle; }
  void restore(const Contents& contents) {
    contents_ = contents;
    phase_ = Phase::kIdle;
  }
  void clear() { restore({}); }

  [[nodiscard]] bool weightless() const {
    return (phase_ == Phase::kDirect ? direct_weight_ : contents_.weight) == 0;
  }

  // What turns the gradients of this phase into the window's mean or sum.
  [[nodiscard]] double factor() const {
    if (phase_ == Phase::kDirect) return averages_ ? 1 : direct_weight_;
    return averages_ ? 1 / contents_.weight : 1;
  }

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] const Contents& contents() const { return contents_; }

 private:
  Phase phase_ = Phase::kIdle;
  int64_t length_ = 1;
  bool averages_ = true;
  Contents contents_;
  double direct_weight_ = 0;
};

}  // namespace optim
