// How a step's outcome moves the loss scale, and the counts. The runtime calls these functions on
// numbers. The generator of a GPU's kernel calls them on Halide's expressions, in structs with the
// same members, so they do not branch.
#pragma once

#include <cstdint>
#include <type_traits>

namespace optim::scaling {

enum class Mode : uint8_t { kOff, kStatic, kDynamic };

// What has been reported since the scale last had its chance to move.
enum class Round : uint8_t { kIdle, kClean, kOverflowed };

struct Settings {
  Mode mode = Mode::kOff;
  double static_scale = 1;
  double init_scale = 1;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  double min_scale = 1;
  double max_scale = 1;
  int64_t growth_interval = 1;
  bool adaptive_interval = false;

  bool operator==(const Settings&) const = default;
};

struct Counters {
  int64_t growths = 0;
  int64_t backoffs = 0;
  int64_t floor_hits = 0;

  bool operator==(const Counters&) const = default;
};

struct State {
  Round round = Round::kIdle;
  double scale = 1;
  int64_t clean_steps = 0;
  uint64_t recent_overflows = 0;  // A bit for each of the last 64 rounds.
  int interval_doublings = 0;
  Counters counters;

  bool operator==(const State&) const = default;
};

inline constexpr int kMaxDoublings = 4;

// Halide's two, for numbers.
template <typename A, typename B>
constexpr std::common_type_t<A, B> select(bool condition, A a, B b) {
  return condition ? a : b;
}
template <typename To>
constexpr To cast(double value) {
  return static_cast<To>(value);
}

// Rounded to f32, because the caller multiplies an f32 loss by it.
auto bounded(const auto& settings, const auto& scale) {
  const auto raised = select(scale < settings.min_scale, settings.min_scale, scale);
  return cast<double>(cast<float>(select(settings.max_scale < raised, settings.max_scale, raised)));
}

auto growth_interval(const auto& settings, const auto& state) {
  const auto doublings = select(settings.adaptive_interval, state.interval_doublings, 0);
  const auto interval = settings.growth_interval << select(doublings > 0, doublings, 0) >>
                        select(doublings < 0, -doublings, 0);
  return select(interval < 1, 1, interval);
}

// For a dynamic scale.
void close_round(const auto& settings, auto& state, const auto& overflowed) {
  const auto count = [](auto& counter, const auto& when) { counter += select(when, 1, 0); };
  const auto grows = !overflowed && state.clean_steps + 1 >= growth_interval(settings, state);
  const auto before = bounded(settings, state.scale);
  const auto after = bounded(
      settings, before * select(overflowed, settings.backoff_factor, settings.growth_factor));
  state.scale = select(overflowed || grows, after, state.scale);
  state.clean_steps = select(overflowed || grows, 0, state.clean_steps + 1);
  count(state.counters.growths, grows && before < after);
  count(state.counters.backoffs, overflowed && after < before);
  count(state.counters.floor_hits, overflowed && after == bounded(settings, settings.min_scale));

  const auto earlier = state.recent_overflows << 1;
  state.recent_overflows = select(overflowed, earlier | 1, earlier);
  // More than 5% of 64 are many: some are left when three have gone.
  auto left = state.recent_overflows;
  for (int gone = 0; gone < 3; ++gone) left = left & (left - 1);
  auto& doublings = state.interval_doublings;
  const auto lengthens = overflowed && left != 0 && doublings < kMaxDoublings;
  const auto shortens = grows && state.recent_overflows == 0 && doublings > -kMaxDoublings;
  count(doublings, settings.adaptive_interval && lengthens);
  doublings -= select(settings.adaptive_interval && shortens, 1, 0);
}

// `scaled_norm` is infinite where it is unknown.
void count_step(auto& counts, const auto& overflowed, const auto& scaled_norm) {
  // No element exceeds the norm, so under this a scale 1,024 times larger would still fit f16.
  constexpr int kQuietNorm = 64;
  counts.applied += select(overflowed, 0, 1);
  counts.skipped += select(overflowed, 1, 0);
  counts.overflows += select(overflowed, 1, 0);
  counts.quiet_steps = select(!overflowed && scaled_norm < kQuietNorm, counts.quiet_steps + 1, 0);
}

}  // namespace optim::scaling
