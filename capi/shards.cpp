// Of private.h, what a binding says of shards and of the processes that hold the others.
#include <deque>
#include <numeric>

#include "capi/boundary.h"
#include "capi/private.h"

using namespace optim;
using namespace optim::capi;

optim_status optim_identify(optim_optimizer* optimizer, int64_t param, int64_t whole_elements,
                            int64_t number, int64_t shard, int64_t replicas) {
  return guarded([&] {
    Optimizer& target = core_as_it_stands(optimizer);
    target.declare_shard(param, whole_elements, replicas);
    target.store.at(param).dither_number = number;
    target.store.at(param).number_shard(shard);
  });
}

optim_status optim_place_shard(optim_optimizer* optimizer, int64_t index, const int64_t* params,
                               int64_t count) {
  return guarded([&] {
    Param& param = core_as_it_stands(optimizer).store.at(index);
    const auto numbers = array(params, count, "cut");
    const auto rank = std::ssize(param.shape);
    if (count == 0) return param.cut.reset();
    if (count != 2 * rank)
      refuse("the cut of parameter '", param.name, "' needs ", 2 * rank, " numbers");
    Cut cut{{numbers.begin(), numbers.begin() + rank}, {numbers.begin() + rank, numbers.end()}};
    for (int64_t i = 0; i < rank; ++i) {
      const bool is_whole = cut.offsets[i] == Cut::kWhole && param.shape[i] == cut.whole[i];
      const bool fits = cut.offsets[i] >= 0 && cut.offsets[i] + param.shape[i] <= cut.whole[i];
      if (!is_whole && !fits)
        refuse("parameter '", param.name, "' is no part of ", to_string(cut.whole));
    }
    param.cut = std::make_unique<Cut>(std::move(cut));
  });
}

optim_status optim_place_peers(optim_optimizer* optimizer, int64_t index, int64_t own,
                               const int64_t* params, int64_t count) {
  return guarded([&] {
    Param& param = core_as_it_stands(optimizer).store.at(index);
    if (count == 0) return param.peers.reset();
    const Shape whole = param.whole_shape();
    const size_t rank = whole.size();
    Peers peers{{}, static_cast<size_t>(own), std::vector<int64_t>(rank, 1)};
    for (size_t axis = rank; axis-- > 1;)
      peers.strides[axis - 1] = peers.strides[axis] * whole[axis];
    int64_t last = -1;  // The whole's last element that any part has.
    for (auto rest = array(params, count, "peers"); rest.size() > 2 * rank;
         rest = rest.subspan(2 * rank + 1)) {
      const Shape offsets = rest.subspan(1, rank), shape = rest.subspan(1 + rank, rank);
      const int64_t first =
          std::inner_product(offsets.begin(), offsets.end(), peers.strides.begin(), int64_t{0});
      peers.parts.push_back({rest[0], first, {shape.begin(), shape.end()}});
      if (std::ranges::count(shape, 0) > 0) continue;
      const auto reach = [](int64_t size, int64_t stride) { return (size - 1) * stride; };
      last = std::max(last, std::inner_product(shape.begin(), shape.end(), peers.strides.begin(),
                                               first, std::plus(), reach));
    }
    if (last + 1 != Matrices::of(whole).elements()) {
      refuse("each rank's shard of parameter '", param.name, "' must be one block of it for ",
             param.rule().name, ", and these are interleaved");
    }
    if (!same_shape(item_at(peers.parts, own, "peer").shape, param.shape)) {
      refuse("parameter '", param.name, "' is not the part that its layout gives this rank");
    }
    param.peers = std::make_unique<Peers>(std::move(peers));
  });
}

optim_status optim_sums_taken(const optim_optimizer* optimizer, int32_t* value) {
  return guarded([&] {
    const Options& options = core_as_it_stands(optimizer).options;
    *value = options.clips_tensors() ? OPTIM_SUMS_OF_TENSORS : 0;
    for (const Group& group : options.groups()) {
      if (group.choice(true).only_stage >= 0) continue;
      *value |= group.rule().spans_all() ? OPTIM_SUMS_OF_ALL : OPTIM_SUMS_OF_TENSORS;
    }
  });
}

void optim_set_joiner(optim_optimizer* optimizer, std::function<bool(double*, int64_t, int)> join) {
  optimizer->core.store.joiner = nullptr;
  if (!join) return;
  optimizer->core.store.joiner = [join = std::move(join)](std::span<double> numbers, Join how) {
    if (!join(numbers.data(), std::ssize(numbers), static_cast<int>(how)))
      fail(Fault::kState, "the sums could not be joined");
  };
}

void optim_set_messenger(optim_optimizer* optimizer,
                         std::function<bool(const std::vector<optim_message>&)> exchange) {
  optimizer->core.store.messenger = nullptr;
  if (!exchange) return;
  optimizer->core.store.messenger = [exchange = std::move(exchange)](std::span<const Message> all) {
    std::deque<Exported> tensors;
    std::vector<optim_message> messages;
    for (const auto& [rank, sends, tensor] : all)
      messages.push_back({rank, sends, &tensors.emplace_back(tensor).tensor});
    if (!exchange(messages)) fail(Fault::kState, "the matrices could not be exchanged");
  };
}

optim_status optim_whole_bits(const optim_optimizer* optimizer, int64_t index, int64_t slot,
                              int32_t* value) {
  return guarded([&] {
    const Optimizer& source = core(optimizer);
    const Param& param = source.store.at(index);
    const Group& options = source.options_of(param);
    const SlotKind kind = item_at(param.table->specs, slot, "slot").kind;
    const bool narrows = kind == SlotKind::kMoment || kind == SlotKind::kGradSum;
    *value = narrows ? param.whole_bits(options, param.asked_bits(options, slot)) : 32;
  });
}
