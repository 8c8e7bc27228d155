#include "runtime/placement/budget.h"

#include <algorithm>
#include <tuple>

#include "runtime/error.h"

namespace optim {
namespace {

// As anything does from 64 MiB on.
bool fills_its_pages(int64_t bytes) {
  return bytes > kDriverPage / 2 && taken_from_driver(bytes) - bytes <= bytes / 32;
}

}  // namespace

// A bundle is as short as fills its pages. Those that leave count for that too, so a slot that
// comes or goes changes no other bundle. Nor does new state, which joins at the end.
void Budget::form_bundles() {
  counted_.clear();
  if (std::ranges::none_of(claims_, is_in_bundle)) return;
  std::ranges::sort(claims_, {}, [](const Claim& claim) {
    return std::tuple(claim.home, claim.kind, fills_its_pages(claim.bytes), claim.arrival,
                      claim.param, claim.slot);
  });
  for (const Claim* last = nullptr; Claim& claim : claims_) {
    if (!claim.kind) continue;
    const bool joins = last != nullptr && last->home == claim.home && last->kind == claim.kind &&
                       !fills_its_pages(counted_.back()) && !fills_its_pages(claim.bytes);
    if (!joins) counted_.push_back(0);
    claim.bundle = counted_.size() - 1;
    count(claim);
    last = &claim;
  }
}

int64_t Budget::cost_of(const Claim& claim) const {
  if (!claim.kind) return claim.bytes;
  const int64_t before = counted_[claim.bundle];
  return taken_from_driver(before + in_slab(claim.bytes)) - taken_from_driver(before);
}

void Budget::count(const Claim& claim) {
  if (claim.kind) counted_[claim.bundle] += in_slab(claim.bytes);
}

void Budget::clear_count(std::span<const Claim> claims) {
  for (const Claim& claim : claims) {
    if (claim.kind) counted_[claim.bundle] = 0;
  }
}

int64_t Budget::cost_up_to(std::span<const Claim> claims, Rank last) {
  clear_count(claims);
  int64_t bytes = 0;
  for (const Claim& claim : claims) {
    if (claim.rank > last) continue;
    bytes += cost_of(claim);
    count(claim);
  }
  return bytes;
}

// `claims` are in order of rank.
bool Budget::all_stay(std::span<const Claim> claims, int64_t limit) {
  return claims.back().rank != Rank::kEvicted && cost_up_to(claims, Rank::kEvicted) <= limit;
}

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
  const int64_t fixed = cost_up_to(claims, Rank::kFixed);
  const int64_t movable = cost_up_to(claims, Rank::kEvicted) - fixed;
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
  const int64_t unit = claims_.back().home != nullptr ? kDriverPage : kSmallest;
  frames_.frame_bytes =
      std::clamp(free / (2 * frames_.frames) / unit * unit, kSmallest, frames_.frame_bytes);
}

void Budget::share_within(std::span<Claim> claims, std::optional<int64_t> limit) {
  int64_t room = limit && !all_stay(claims, *limit) ? *limit - frames_.bytes() : INT64_MAX;
  const Rank last = limit ? Rank::kOrdinary : Rank::kSmall;
  clear_count(claims);
  for (Claim& claim : claims) {
    claim.stays = claim.rank <= last && cost_of(claim) <= room;
    if (!claim.stays) continue;
    room -= cost_of(claim);
    count(claim);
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
  form_bundles();
  std::ranges::sort(claims_, {}, [](const Claim& claim) {
    return std::tie(claim.home, claim.rank, claim.order, claim.param, claim.slot);
  });
  frames_ = terms.frames;
  resident_bytes_ = 0;
  if (terms.limit)
    for_each_home([&](std::span<Claim> claims) { fit_frames(claims, *terms.limit); });
  for_each_home([&](std::span<Claim> claims) { share_within(claims, terms.limit); });
  if (counted_.empty()) return;
  std::ranges::sort(claims_, {}, [](const Claim& claim) {
    return std::tuple(!is_in_bundle(claim), claim.bundle, claim.param, claim.slot);
  });
}

}  // namespace optim
