// An optimizer's hold on a scaler, which others may hold too, perhaps from other threads.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/fork.h"
#include "runtime/options/values.h"
#include "runtime/state_machines/scaler.h"

namespace optim {

class SharedScaler {
 public:
  explicit SharedScaler(const Schema& schema);

  void join(const SharedScaler& other);

  void set(size_t key, const Value& value);
  void inherit(const std::vector<Value>& saved);
  [[nodiscard]] Value get(size_t key) const;
  [[nodiscard]] bool is_given(size_t key) const;

  // The scale, for the program to multiply its loss by.
  double hand_out() const;
  // False if the program neither chose the present scale nor has asked for it.
  [[nodiscard]] bool is_known() const;
  [[nodiscard]] bool was_ever_handed_out() const;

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
    explicit Shared(const Schema& schema) : values(schema) { configure(); }

    std::mutex& mutex = tables_mutex();
    Values values;
    Scaler scaler;
    std::optional<double> handed_out;
    int64_t round = 0;

    void configure();
  };
  static constexpr int64_t kNever = -1;

  std::shared_ptr<Shared> shared_;
  int64_t reported_round_ = kNever;
};

}  // namespace optim
