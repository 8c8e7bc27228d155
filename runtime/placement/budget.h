// Decides which slots stay in their parameters' own memory, and how large the streaming frames are.
#pragma once

#include <algorithm>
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
    // Only if a GPU's driver rounds what is taken for it. It is bundled with others of its kind.
    std::optional<Rank> kind;
    int64_t arrival;
    size_t bundle = 0;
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
  // Calls visit(claims, bytes) with those that stay of each bundle, and what they take together.
  template <typename Visit>
  void for_each_bundle(const Visit& visit) const;
  [[nodiscard]] const Streamer::Settings& frames() const { return frames_; }
  // What stays, and the frames of each home that needs them.
  [[nodiscard]] int64_t resident_bytes() const { return resident_bytes_; }
  // Of the claims whose home is the host: all, and those that do not stay.
  [[nodiscard]] int64_t bytes_on_host() const;
  [[nodiscard]] int64_t bytes_leaving_host() const;

 private:
  static bool is_in_bundle(const Claim& claim) { return claim.kind && claim.stays; }

  template <typename Visit>
  void for_each_home(const Visit& visit);
  void form_bundles();
  // What the claim adds to those that are counted so far.
  [[nodiscard]] int64_t cost_of(const Claim& claim) const;
  void count(const Claim& claim);
  int64_t cost_up_to(std::span<const Claim> claims, Rank last);
  void clear_count(std::span<const Claim> claims);
  bool all_stay(std::span<const Claim> claims, int64_t limit);
  void fit_frames(std::span<const Claim> claims, int64_t limit);
  void share_within(std::span<Claim> claims, std::optional<int64_t> limit);

  std::vector<Claim> claims_;
  std::vector<int64_t> counted_;  // The bytes in each bundle.
  Streamer::Settings frames_;
  int64_t resident_bytes_ = 0;
};

template <typename Visit>
void Budget::for_each_bundle(const Visit& visit) const {
  for (auto first = claims_.begin(); first != claims_.end() && is_in_bundle(*first);) {
    const auto last = std::find_if(first, claims_.end(), [&](const Claim& claim) {
      return !is_in_bundle(claim) || claim.bundle != first->bundle;
    });
    visit(std::span(first, last), counted_[first->bundle]);
    first = last;
  }
}

}  // namespace optim
