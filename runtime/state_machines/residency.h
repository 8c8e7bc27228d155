// Offload: follows each window of state on its way through a ring of frames.
//
// Three parties take the windows in order, and each waits for a window to reach the state that it
// acts on. A window that is away also waits for the one that had its frame before.
#pragma once

#include <array>
#include <cstdint>

namespace optim {

class Residency {
 public:
  enum class State : uint8_t { kAway, kArriving, kResident, kChanged, kLeaving };

  static constexpr int kMaxFrames = 4;

  explicit Residency(int frames) : frames_(frames) {
    for (int frame = 0; frame < frames; ++frame) ring_[frame] = {frame, State::kAway};
  }

  [[nodiscard]] int frame_of(int64_t window) const { return static_cast<int>(window % frames_); }

  // Whether the window has its frame, and is in this state.
  [[nodiscard]] bool is(int64_t window, State state) const {
    const Frame& frame = ring_[frame_of(window)];
    return frame.window == window && frame.state == state;
  }

  // To its next state. Once it has left, its frame passes on.
  void advance(int64_t window) {
    Frame& frame = ring_[frame_of(window)];
    frame = frame.state == State::kLeaving
                ? Frame{window + frames_, State::kAway}
                : Frame{window, static_cast<State>(static_cast<int>(frame.state) + 1)};
  }

 private:
  struct Frame {
    int64_t window;
    State state;
  };

  int frames_;
  std::array<Frame, kMaxFrames> ring_{};
};

}  // namespace optim
