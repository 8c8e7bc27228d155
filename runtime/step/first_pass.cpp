#include "runtime/step/first_pass.h"

#include <cmath>

#include "runtime/engine/norms.h"

namespace optim {

void FirstPass::open(size_t groups, bool shares) {
  plan_.clear();
  params_.clear();
  batch_start_ = joined_ = 0;
  totals_.assign(groups, 0);
  shares_ = shares;
  culprit_ = -1;
  reason_ = Reason::kNone;
}

void FirstPass::begin_batch(const Store& store) {
  norms(store);  // The plan is about to forget them.
  plan_.clear();
  plan_.reserve(store.params().size());
  params_.reserve(store.params().size());
  batch_start_ = params_.size();
}

Job& FirstPass::add(size_t param, const abi::Operation& operation, const Tensor& first) {
  params_.push_back(param);
  return plan_.add(operation, first);
}

Plan& FirstPass::prepare() {
  plan_.prepare(totals_.size());
  return plan_;
}

std::span<const double> FirstPass::norms(const Store& store) {
  for (; is_pending(); ++joined_) {
    const double norm = plan_.norm(joined_ - batch_start_);
    if (!std::isfinite(norm) && culprit_ < 0) {
      culprit_ = static_cast<int64_t>(params_[joined_]);
      reason_ = std::isnan(norm) ? Reason::kNan : Reason::kInf;
    }
    const Param& param = store.params()[params_[joined_]];
    const bool shared = shares_ && param.replicas > 1;
    double& total = totals_[param.group];
    total = join_norms(total, shared ? norm / std::sqrt(param.replicas) : norm);
  }
  return totals_;
}

Queue* FirstPass::decider() const {
  return measures() && !shares_ && batch_start_ == 0 ? plan_.decider() : nullptr;
}

}  // namespace optim
