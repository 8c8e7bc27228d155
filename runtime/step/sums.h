// The sums that a rule's stages take: where they and their partial sums lie, and how those that are
// scalars reach the host.
#pragma once

#include "runtime/engine/plan.h"
#include "runtime/step/update.h"

namespace optim {

// Neighbouring stages that one plan runs.
using StageGroup = std::span<const abi::Stage>;

// The first of some stages, and those after it that also sum the elements, and need none of the
// group's sums. The elements then come from memory once.
StageGroup first_group(std::span<const abi::Stage> stages);

// Adds the operands that take the stage's terms, once its batch has begun.
void add_terms(Job& job, const abi::Stage& stage, const Update& update);

class Sums {
 public:
  // Gives each sum of these updates, which are of one rule, its address, unless it is sliced. Those
  // of earlier ones are gone.
  void lay_out(std::span<Update> updates);

  // Makes room for the terms of the first few, and says how many those are.
  size_t begin_batch(StageGroup stages, std::span<Update> updates);
  // Once the plan has run, fills it with what sums its partial sums. False if there are none.
  bool fold(Plan& plan);

  // Waits for those of `sums` that are scalars, and puts them in the updates' contexts.
  void read_totals(std::span<Update> updates, SlotSet sums);

  // The most that it holds for these updates, in one wave or in several.
  [[nodiscard]] static int64_t plan_bytes(std::span<const Update> updates);

 private:
  struct Site {
    Queue* queue;
    Allocation sums = {}, partials = {};
    int64_t used = 0;
  };
  // An array of partial sums.
  struct Fold {
    Tensor partials;
    abi::Reduction reduction;
    Tensor sum;
    Slice slice;
  };

  Site& site_of(Queue* queue);
  [[nodiscard]] int64_t cell_of(std::span<const Update> updates, const Update& update,
                                size_t sum) const;
  Tensor target_of(const abi::Reduction& reduction, const Tensor& sum, const Slice& slice);

  std::vector<Site> sites_;
  std::vector<Fold> folds_, folding_;
  std::vector<std::byte> cells_;
};

}  // namespace optim
