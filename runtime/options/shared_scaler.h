// An optimizer's hold on a scaler, which others may hold too, perhaps from other threads.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/options/schema.h"
#include "runtime/state_machines/scaler.h"

namespace optim {

class SharedScaler {
 public:
  explicit SharedScaler(const Schema& schema);

  void join(const SharedScaler& other);

  void set(size_t key, const Value& value);
  [[nodiscard]] Value get(size_t key) const;

  // A scaler with one user moves at once; a shared one waits for close_round().
  void report(bool overflowed);
  void close_round();
  [[nodiscard]] bool is_shared() const { return shared_.use_count() > 1; }
  // Whether this optimizer has reported in a round that is still open.
  [[nodiscard]] bool waiting() const;

  void reset();
  void reset_counters();
  void restore(const Scaler::State& state, bool waiting);

  [[nodiscard]] Scaler snapshot() const;

 private:
  struct Shared {
    std::mutex mutex;
    std::vector<Value> values;
    Scaler scaler;
    int64_t round = 0;

    void configure();
  };
  static constexpr int64_t kNever = -1;

  std::shared_ptr<Shared> shared_;
  int64_t reported_round_ = kNever;
};

}  // namespace optim
