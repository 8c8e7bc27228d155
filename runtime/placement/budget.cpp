#include "runtime/placement/budget.h"

#include <algorithm>
#include <tuple>

#include "runtime/error.h"

namespace optim {
namespace {

using Rank = Budget::Rank;

int64_t bytes_up_to(std::span<const Budget::Claim> claims, Rank last) {
  int64_t bytes = 0;
  for (const Budget::Claim& claim : claims) bytes += claim.rank <= last ? claim.bytes : 0;
  return bytes;
}

// `claims` are in order of rank.
bool all_stay(std::span<const Budget::Claim> claims, int64_t limit) {
  return claims.back().rank != Rank::kEvicted && bytes_up_to(claims, Rank::kEvicted) <= limit;
}

}  // namespace

template <typename Visit>
void Budget::for_each_home(const Visit& visit) {
  for (auto first = claims_.begin(); first != claims_.end();) {
    const auto last = std::find_if(first, claims_.end(),
                                   [&](const Claim& claim) { return claim.home != first->home; });
    visit(std::span(first, last));
    first = last;
  }
}

// Frames take half of what is free at most, but first shrink and only then grow fewer.
void Budget::fit_frames(std::span<const Claim> claims, int64_t limit) {
  constexpr int64_t kSmallest = Streamer::kSmallestFrame;
  const int64_t fixed = bytes_up_to(claims, Rank::kFixed);
  const int64_t movable = bytes_up_to(claims, Rank::kEvicted) - fixed;
  // Even if all stay, frames serve re-encoding and gradients that are on the host.
  const int64_t free =
      all_stay(claims, limit) ? std::max(limit - fixed - movable, kSmallest) : limit - fixed;
  if (free < kSmallest) {
    const bool evicts = claims.back().rank == Rank::kEvicted;
    refuse("a memory_budget of ", limit,
           " bytes is too small: ", fixed + (evicts ? kSmallest : std::min(movable, kSmallest)),
           " are needed",
           fixed > 0 ? concat(", ", fixed, " of them for state that is not offloaded") : "");
  }
  frames_.frames = static_cast<int>(std::min<int64_t>(frames_.frames, free / kSmallest));
  frames_.frame_bytes = std::clamp(free / (2 * frames_.frames) / kSmallest * kSmallest, kSmallest,
                                   frames_.frame_bytes);
}

void Budget::share_within(std::span<Claim> claims, std::optional<int64_t> limit) {
  int64_t room = limit && !all_stay(claims, *limit) ? *limit - frames_.bytes() : INT64_MAX;
  const Rank last = limit ? Rank::kOrdinary : Rank::kSmall;
  for (Claim& claim : claims) {
    claim.stays = claim.rank <= last && claim.bytes <= room;
    if (!claim.stays) continue;
    room -= claim.bytes;
    resident_bytes_ += claim.bytes;
  }
  if (!std::ranges::all_of(claims, &Claim::stays)) resident_bytes_ += frames_.bytes();
}

int64_t Budget::bytes_on_host() const {
  int64_t bytes = 0;
  for (const Claim& claim : claims_) bytes += claim.home == nullptr ? claim.bytes : 0;
  return bytes;
}

int64_t Budget::bytes_leaving_host() const {
  int64_t bytes = 0;
  for (const Claim& claim : claims_)
    bytes += claim.home == nullptr && !claim.stays ? claim.bytes : 0;
  return bytes;
}

void Budget::share_out(const Terms& terms) {
  std::ranges::sort(claims_, {}, [](const Claim& claim) {
    return std::tie(claim.home, claim.rank, claim.order, claim.param, claim.slot);
  });
  frames_ = terms.frames;
  resident_bytes_ = 0;
  if (terms.limit)
    for_each_home([&](std::span<Claim> claims) { fit_frames(claims, *terms.limit); });
  for_each_home([&](std::span<Claim> claims) { share_within(claims, terms.limit); });
}

}  // namespace optim
