#include "runtime/step/sums.h"

#include "runtime/engine/convert.h"
#include "runtime/registry.h"

namespace optim {
namespace {

// The partial sums of a batch take this much, unless one tensor's take more.
constexpr int64_t kBatchBytes = int64_t{4} << 20;

int64_t in_lines(int64_t bytes) { return round_up(bytes, kCacheLineBytes); }

abi::Reduction after(const abi::Reduction& reduction) {
  return reduction_of(reduction.partials(), reduction.inner);
}

abi::Reduction reduction_for(const abi::Stage& stage, const Update& update, size_t sum) {
  if (update.rule().sums[sum] == stage.over) return reduction_of(1, 1);
  return update.matrices.per(stage.over).reduction_to(update.rule().sums[sum]);
}

// Calls visit(sum, its reduction) for each that they take of the whole tensor.
template <typename Visit>
void for_each_given(StageGroup stages, const Update& update, const Visit& visit) {
  for (const abi::Stage& stage : stages) {
    for (const size_t sum : SlotSet(update.runs_whole(stage) ? stage.gives : 0))
      visit(sum, reduction_for(stage, update, sum));
  }
}

int64_t partial_bytes(StageGroup stages, const Update& update) {
  int64_t bytes = 0;
  for_each_given(stages, update, [&](size_t sum, abi::Reduction level) {
    for (; level.partials() > 1; level = after(level))
      bytes += in_lines(update.slice.part_of(update.sum(sum).bytes() * level.partials()));
  });
  return bytes;
}

int64_t sum_bytes(const Update& update, size_t sum) {
  return in_lines(update.slice.part_of(update.sum(sum).bytes()));
}

}  // namespace

StageGroup first_group(std::span<const abi::Stage> stages) {
  size_t count = 0;
  for (unsigned given = 0; count < stages.size(); given |= stages[count++].gives) {
    const abi::Stage& stage = stages[count];
    if (stage.gives == 0 || stage.over != abi::Extent::kElement || (stage.uses & given) != 0) break;
  }
  return stages.first(std::max<size_t>(count, 1));
}

void add_terms(Job& job, const abi::Stage& stage, const Update& update) {
  for (const size_t sum : SlotSet(stage.gives)) {
    if (update.rule().sums[sum] != stage.over) job.reducing(reduction_for(stage, update, sum));
    job.with(row_major(update.terms[sum], update.sum_format, {}, 0));
  }
}

int64_t Sums::plan_bytes(std::span<const Update> updates) {
  int64_t sums = 0, partials = 0;
  for (const Update& update : updates) {
    sums += kCacheLineBytes;
    for (const size_t sum : update.own_sums() - update.sliced) sums += sum_bytes(update, sum);
  }
  if (updates.empty()) return 0;
  for (auto rest = updates[0].rule().stages; !rest.empty();) {
    const StageGroup stages = first_group(rest);
    rest = rest.subspan(stages.size());
    for (int64_t all = 0; const Update& update : updates) {
      const int64_t own = partial_bytes(stages, update);
      all += own;
      partials = std::max({partials, own, std::min(all, kBatchBytes)});
    }
  }
  return with_spare(sums) + with_spare(partials);
}

Sums::Site& Sums::site_of(Queue* queue) {
  const auto found = std::ranges::find(sites_, queue, &Site::queue);
  return found != sites_.end() ? *found : sites_.emplace_back(Site{queue});
}

// The scalars come first, so that one transfer brings them all.
int64_t Sums::cell_of(std::span<const Update> updates, const Update& update, size_t sum) const {
  return bytes_of<double>((&update - updates.data()) * std::ssize(update.rule().sums) +
                          static_cast<int64_t>(sum));
}

void Sums::lay_out(std::span<Update> updates) {
  cells_.resize(updates.empty() ? 0
                                : updates.size() * updates[0].rule().sums.size() * sizeof(double));
  const auto for_each_sum = [&](const auto& visit) {
    for (Site& site : sites_) site.used = 0;
    for (Update& update : updates) {
      for (const size_t sum : update.own_sums() - update.sliced) {
        Site& site = site_of(update.site);
        site.used = std::max(site.used, in_lines(std::ssize(cells_)));
        const bool is_scalar = abi::is_scalar(update.rule().sums[sum]);
        const int64_t skipped = update.slice.begin_in(update.sum(sum).bytes());
        visit(update.sums[sum], site,
              is_scalar ? cell_of(updates, update, sum) : site.used - skipped);
        if (!is_scalar) site.used += sum_bytes(update, sum);
      }
    }
  };
  for_each_sum([](Address&, Site&, int64_t) {});
  for (Site& site : sites_) {
    if (site.used > 0) reserve_scratch(site.sums, site.queue, site.used);
  }
  for_each_sum(
      [](Address& sum, Site& site, int64_t offset) { sum = site.sums.address() + offset; });
}

size_t Sums::begin_batch(StageGroup stages, std::span<Update> updates) {
  folds_.clear();
  for (Site& site : sites_) site.used = 0;
  size_t count = 0;
  for (int64_t total = 0; count < updates.size(); ++count) {
    const int64_t bytes = partial_bytes(stages, updates[count]);
    if (bytes == 0) continue;
    if (total > 0 && total + bytes > kBatchBytes) break;
    total += bytes;
    site_of(updates[count].site).used += bytes;
  }
  for (Site& site : sites_) {
    if (site.used > 0) reserve_scratch(site.partials, site.queue, std::exchange(site.used, 0));
  }
  for (Update& update : updates.first(count)) {
    for_each_given(stages, update, [&](size_t sum, const abi::Reduction& reduction) {
      update.terms[sum] = target_of(reduction, update.sum(sum), update.slice).address();
    });
  }
  return count;
}

// The sum itself if one pass gives that, or else partial sums that wait to be folded.
Tensor Sums::target_of(const abi::Reduction& reduction, const Tensor& sum, const Slice& slice) {
  if (reduction.partials() == 0) zero(sum.address(), sum.bytes());
  if (reduction.partials() <= 1) return sum;
  Site& site = site_of(sum.queue());
  const int64_t bytes = sum.bytes() * reduction.partials();
  const Tensor partials = row_major(site.partials.address() + (site.used - slice.begin_in(bytes)),
                                    sum.format, {}, sum.elements * reduction.partials());
  site.used += in_lines(slice.part_of(bytes));
  folds_.push_back({partials, after(reduction), sum, slice});
  return partials;
}

bool Sums::fold(Plan& plan) {
  folding_.assign(folds_.begin(), folds_.end());
  folds_.clear();
  plan.clear();
  for (const auto& [partials, reduction, sum, slice] : folding_) {
    slice.restrict(plan.add(kernels().add, partials)
                       .with(target_of(reduction, sum, slice))
                       .reducing(reduction)
                       .on(sum.queue()));
  }
  return !folding_.empty();
}

void Sums::read_totals(std::span<Update> updates, SlotSet sums) {
  for (const Site& site : sites_) {
    bool is_read = false;
    for (Update& update : updates) {
      for (const size_t sum : update.site == site.queue ? sums & update.own_sums() : SlotSet()) {
        if (!abi::is_scalar(update.rule().sums[sum])) continue;
        if (!std::exchange(is_read, true))
          transfer(site.sums.address(), {cells_.data()}, std::ssize(cells_));
        Slot cell;
        cell.borrow(row_major({&cells_[cell_of(updates, update, sum)]}, update.sum_format, {}, 1));
        update.context[abi::kTotals + sum] = cell.count();
      }
    }
  }
}

}  // namespace optim
