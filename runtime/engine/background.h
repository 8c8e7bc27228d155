// One piece of work at a time, on a thread of its own.
#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "runtime/pace.h"
#include "runtime/platform/threads.h"

namespace optim {

class Background {
 public:
  // `afterwards` runs on the thread that finds a piece of work over.
  explicit Background(std::function<void()> afterwards) : afterwards_(std::move(afterwards)) {}
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  // Sliced work runs only inside advance(), until someone waits for it. Other work is done at once
  // if there is no thread to be had.
  void start(std::function<void()> work, bool sliced);
  [[nodiscard]] bool started() const { return pace_ != nullptr; }

  // These throw what the work threw, once it is over. advance() returns whether it is. In a forked
  // child they throw Stranded.
  bool advance(Pace::Clock::duration slice);
  void wait_for(int64_t milestone);
  void wait();

 private:
  void check_own() const;

  std::function<void()> afterwards_;
  std::unique_ptr<Pace> pace_;
  std::exception_ptr failure_;
  std::unique_ptr<platform::Thread> thread_;
  int64_t generation_ = 0;
};

}  // namespace optim
