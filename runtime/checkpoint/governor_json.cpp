#include "runtime/checkpoint/governor_json.h"

#include <bit>

namespace optim::checkpoint {
namespace {

constexpr Value kGuess = 1e-8;
constexpr Value kGuessAsWord = std::string_view("1e-8");

Json encode_mean(const Governor::Mean& mean) {
  return {{"count", mean.count}, {"watts", mean.value}};
}

Json encode_note(const Governor::Note& note) {
  return {{"bits", note.bits}, {"load", note.load}, {"samples_left", note.samples_left}};
}

int decode_bits(const Field& field) {
  const auto bits = static_cast<int>(field.integer(Governor::kNarrowest, Governor::kWidest));
  if (!std::has_single_bit(static_cast<unsigned>(bits))) field.must_be("4, 8 or 16");
  return bits;
}

Governor::Mean decode_mean(const Field& mean, int64_t max_count) {
  return {mean["count"].integer(0, max_count), mean["watts"].number(0, Governor::kMaxWatts)};
}

Governor::Note decode_note(const Field& note) {
  return {decode_bits(note["bits"]), note["load"].number(0, 1),
          note["samples_left"].integer(0, Governor::kMaxCount)};
}

}  // namespace

Json encode_governor(const Governor::State& state) {
  return {{"settling", state.phase == Governor::Phase::kSettling},
          {"bits", state.bits},
          {"samples", encode_mean(state.samples)},
          {"metered", state.metered},
          {"readings", encode_mean(state.readings)},
          {"bytes", state.bytes},
          {"last_watts", state.last_watts},
          {"last_estimated", state.last_estimated},
          {"last_bytes", state.last_bytes},
          {"trial", encode_note(state.trial)},
          {"bar", encode_note(state.bar)},
          {"failures", state.failures}};
}

Governor::State decode_governor(const Field& governor) {
  using enum Governor::Phase;
  return {.phase = governor["settling"].flag() ? kSettling : kWatching,
          .bits = decode_bits(governor["bits"]),
          .samples = decode_mean(governor["samples"], Governor::kSpan - 1),
          .metered = governor["metered"].flag(),
          .readings = decode_mean(governor["readings"], Governor::kMaxCount),
          .bytes = governor["bytes"].integer(0, Governor::kMaxCount),
          .last_watts = governor["last_watts"].number(0, Governor::kMaxWatts),
          .last_estimated = governor["last_estimated"].flag(),
          .last_bytes = governor["last_bytes"].integer(0, Governor::kMaxCount),
          .trial = decode_note(governor["trial"]),
          .bar = decode_note(governor["bar"]),
          .failures = static_cast<int>(governor["failures"].integer(0, Governor::kMaxFailures))};
}

Value encode_coefficient(const Value& option) { return option == kGuess ? kGuessAsWord : option; }

Value decode_coefficient(const Value& stored) {
  if (stored == kGuess) return {};
  return stored == kGuessAsWord ? kGuess : stored;
}

}  // namespace optim::checkpoint
