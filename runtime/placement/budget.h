// Decides which slots stay in their parameters' own memory, and how large the streaming frames are.
#pragma once

#include <optional>
#include <vector>

#include "runtime/engine/streamer.h"

namespace optim {

class Budget {
 public:
  // Who gets room first. Without a limit, those from kAccumulator on get none.
  enum class Rank : uint8_t { kFixed, kPrefetched, kSmall, kAccumulator, kOrdinary, kEvicted };

  struct Claim {
    Queue* home;
    Rank rank;
    int64_t order;  // Within the rank.
    int64_t bytes;
    size_t param, slot;
    bool stays = true;
  };

  struct Terms {
    std::optional<int64_t> limit;  // For each home.
    Streamer::Settings frames;     // At their largest.
  };

  // Keeps its memory, so that a steady step allocates nothing.
  void clear() { claims_.clear(); }
  void add(const Claim& claim) { claims_.push_back(claim); }

  // Sets each claim's `stays`, or says how much is needed.
  void share_out(const Terms& terms);

  [[nodiscard]] std::span<const Claim> claims() const { return claims_; }
  [[nodiscard]] const Streamer::Settings& frames() const { return frames_; }
  // What stays, and the frames of each home that needs them.
  [[nodiscard]] int64_t resident_bytes() const { return resident_bytes_; }
  // Of the claims whose home is the host: all, and those that do not stay.
  [[nodiscard]] int64_t bytes_on_host() const;
  [[nodiscard]] int64_t bytes_leaving_host() const;

 private:
  template <typename Visit>
  void for_each_home(const Visit& visit);
  void fit_frames(std::span<const Claim> claims, int64_t limit);
  void share_within(std::span<Claim> claims, std::optional<int64_t> limit);

  std::vector<Claim> claims_;
  Streamer::Settings frames_;
  int64_t resident_bytes_ = 0;
};

}  // namespace optim
