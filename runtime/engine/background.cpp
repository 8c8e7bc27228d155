#include "runtime/engine/background.h"

#include <utility>

#include "runtime/error.h"
#include "runtime/fork.h"

namespace optim {

Background::~Background() {
  if (started()) pace_->allow_until(INT64_MAX);
}

void Background::start(std::function<void()> work, bool sliced) {
  auto pace = std::make_unique<Pace>(sliced);
  const std::function<void()> body = [this, pace = pace.get(), work = std::move(work)] {
    pace->begin_work();
    try {
      work();
    } catch (...) {
      failure_ = std::current_exception();
    }
    pace->end_work();
  };
  thread_ = platform::start_thread(body);
  if (!thread_ && sliced)
    fail(Fault::kUnsupported, "a sliced step needs a thread, and there is none");
  if (!thread_) body();
  pace_ = std::move(pace);
  generation_ = generation();
}

void Background::check_own() const {
  if (generation_ != generation()) {
    throw Stranded(
        "this process was forked in the middle of this optimizer's step: make a new optimizer "
        "here, and load a checkpoint");
  }
}

bool Background::advance(Pace::Clock::duration slice) {
  if (!started()) return true;
  check_own();
  if (!pace_->allow(slice)) return false;
  wait();
  return true;
}

void Background::wait_for(int64_t milestone) {
  if (!started()) return;
  check_own();
  if (pace_->allow_until(milestone)) wait();
}

void Background::wait() {
  if (!started()) return;
  check_own();
  pace_->allow_until(INT64_MAX);
  thread_.reset();
  pace_.reset();
  afterwards_();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace optim
