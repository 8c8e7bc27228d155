// The matrix stage of a rule such as Muon. It takes the terms that an earlier stage has stored for
// a wave of updates, divides each matrix by its norm, and orthogonalizes it in place.
#pragma once

#include "runtime/engine/plan.h"
#include "runtime/step/exchange.h"

namespace optim {

class MatrixStage {
 public:
  MatrixStage(const Options& options, const Store& store) : options_(options), store_(store) {}

  // Updates go in the order of this key, which puts equal shapes together, and the largest first.
  // Like waves, it depends on the whole tensors alone, and so is the same in every process.
  using Order = std::array<int64_t, 2>;
  [[nodiscard]] Order order_of(const Param& param) const;
  // How many of the first updates make one wave.
  [[nodiscard]] size_t wave_length(std::span<const Update> updates) const;

  // A rehearsal only compiles and allocates.
  void run(std::span<const Update> wave, bool rehearses);

  // The most scratch memory that steps of all parameters that are not frozen would hold.
  [[nodiscard]] int64_t plan_bytes() const;

 private:
  struct Item {
    Address address;
    Format format;
    std::array<int64_t, 2> shape, strides;
    const MatrixOptions* options;
    double factor = 1;

    [[nodiscard]] Tensor view() const {
      return make_tensor(address, format, shape, strides.data());
    }
    [[nodiscard]] Queue* site() const { return queue_of(address.place); }
  };

  [[nodiscard]] const Group& group_of(const Param& param) const {
    return options_.groups()[param.group];
  }
  [[nodiscard]] int64_t share_of(const Param& param) const;
  [[nodiscard]] int64_t wave_elements(const Param& first) const;

  void list_items(std::span<const Update> wave);
  void find_factors();
  void run_plan();
  Address reserve_room(Queue* site, int64_t bytes);
  void run_by_caller(std::span<const Item> batch, const Multiplier& multiplier);
  void run_on_host(std::span<Item> items);

  const Options& options_;
  const Store& store_;
  bool rehearses_ = false;
  Exchange exchange_;
  std::vector<Item> items_, on_host_;
  std::vector<std::pair<Queue*, Allocation>> rooms_;
  Plan plan_;
};

}  // namespace optim
