// Changing widths: says which parameter's state to re-encode next.
//
// Requests only gather until the next update, so that setting several options costs one lossy
// re-encoding. If memory runs out halfway, the walk resumes where it stopped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace optim {

class Precision {
 public:
  enum class Phase : uint8_t { kSettled, kRequested, kConverting };

  // Some state may no longer have the width that the options call for.
  void request() { phase_ = Phase::kRequested; }

  // The same parameter until converted() is called.
  std::optional<size_t> next(size_t params) {
    if (phase_ == Phase::kRequested) {
      phase_ = Phase::kConverting;
      cursor_ = 0;
    }
    if (cursor_ >= params) phase_ = Phase::kSettled;
    return phase_ == Phase::kSettled ? std::nullopt : std::optional(cursor_);
  }

  void converted() { ++cursor_; }

  [[nodiscard]] Phase phase() const { return phase_; }

 private:
  Phase phase_ = Phase::kSettled;
  size_t cursor_ = 0;
};

}  // namespace optim
