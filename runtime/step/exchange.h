// Where processes share a tensor's matrices, one of them makes it whole and works on it, and the
// others then get their parts back. Each turn goes to the one that has the least so far.
#pragma once

#include "runtime/step/update.h"

namespace optim {

// How many take turns at the parameter. It is 1 if each has whole matrices that are its own.
int64_t sharers_of(const Param& param, const Group& group);

class Exchange {
 public:
  // Says whose turn each update of a wave is, and makes room for those that are this process's.
  void assign(std::span<const Update> wave, const Options& options);
  // The matrices that this process works on; absent if it is another's turn.
  [[nodiscard]] const Tensor& whole(size_t update) const { return turns_[update].whole; }

  enum class Direction : uint8_t { kGather, kScatter };
  void move(Direction direction, const Messenger& messenger);

 private:
  struct Turn {
    const Peers* peers;  // Null if there is nothing to exchange.
    size_t owner;
    Tensor own, whole;
  };

  [[nodiscard]] static Tensor part_of(const Turn& turn, size_t peer);

  std::vector<int64_t> loads_;  // The elements that each peer has been given in this wave.
  std::vector<Turn> turns_;
  std::vector<Allocation> wholes_;
  std::vector<Message> messages_;
};

}  // namespace optim
