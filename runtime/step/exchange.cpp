#include "runtime/step/exchange.h"

#include "runtime/engine/convert.h"

namespace optim {
namespace {

bool is_empty(const Peers::Part& part) { return std::ranges::count(part.shape, 0) > 0; }

// Of those that hold the same part, the owner gives it, or else the first.
bool gives(const Peers& peers, size_t peer, size_t owner) {
  const auto is_same = [&](const Peers::Part& other) {
    return other.first == peers.parts[peer].first && other.shape == peers.parts[peer].shape;
  };
  return !is_empty(peers.parts[peer]) && !is_same(peers.parts[owner]) &&
         std::ranges::none_of(std::span(peers.parts).first(peer), is_same);
}

}  // namespace

int64_t sharers_of(const Param& param, const Group& group) {
  if (!param.peers || Matrices::of(param.whole_shape()).elements() == 0) return 1;
  const auto is_split = [&](size_t from, size_t to) {
    const auto offsets = std::span(param.cut->offsets).subspan(from, to - from);
    return std::cmp_less(std::ranges::count(offsets, Cut::kWhole), offsets.size());
  };
  const size_t axis = group.matrices().first_axis(param.shape);
  const bool has_own = param.cut && is_split(0, axis) && !is_split(axis, param.shape.size());
  return has_own ? 1 : std::ssize(param.peers->parts);
}

void Exchange::assign(std::span<const Update> wave, const Options& options) {
  turns_.clear();
  loads_.clear();
  for (size_t used = 0; const Update& update : wave) {
    const Param& param = *update.param;
    const Tensor own = row_major(update.sums[0], update.sum_format, param.shape, param.elements);
    Turn& turn = turns_.emplace_back(Turn{nullptr, 0, own, own});
    const int64_t sharers = sharers_of(param, options.groups()[param.group]);
    if (sharers == 1) continue;
    turn.peers = param.peers.get();
    const int64_t elements = param.elements + param.elsewhere;
    loads_.resize(std::max<size_t>(loads_.size(), sharers));
    turn.owner = std::min_element(loads_.begin(), loads_.begin() + sharers) - loads_.begin();
    loads_[turn.owner] += elements;
    if (turn.owner != turn.peers->own) {
      turn.whole = {};
    } else if (param.elsewhere > 0) {
      if (used == wholes_.size()) wholes_.emplace_back();
      const Address room =
          reserve_scratch(wholes_[used++], update.site, storage_bytes(own.format, elements));
      turn.whole = row_major(room, own.format, param.whole_shape(), elements);
    }
  }
}

Tensor Exchange::part_of(const Turn& turn, size_t peer) {
  const Peers::Part& part = turn.peers->parts[peer];
  return make_tensor(turn.whole.address() + storage_bytes(turn.own.format, part.first),
                     turn.own.format, part.shape, turn.peers->strides.data());
}

void Exchange::move(Direction direction, const Messenger& messenger) {
  const bool gathers = direction == Direction::kGather;
  messages_.clear();
  for (const Turn& turn : turns_) {
    if (turn.peers == nullptr) continue;
    const std::vector<Peers::Part>& parts = turn.peers->parts;
    const size_t own = turn.peers->own;
    const auto takes_part = [&](size_t peer) {
      return gathers ? gives(*turn.peers, peer, turn.owner)
                     : peer != turn.owner && !is_empty(parts[peer]);
    };
    if (own != turn.owner) {
      if (takes_part(own)) messages_.push_back({parts[turn.owner].rank, gathers, turn.own});
      continue;
    }
    if (turn.whole.address() != turn.own.address() && turn.own.elements > 0)
      gathers ? copy(turn.own, part_of(turn, own)) : copy(part_of(turn, own), turn.own);
    for (size_t peer = 0; peer < parts.size(); ++peer) {
      if (takes_part(peer)) messages_.push_back({parts[peer].rank, !gathers, part_of(turn, peer)});
    }
  }
  if (!messages_.empty()) messenger(messages_);
}

}  // namespace optim
