// What the suite knows of the machine, without asking the library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace optim_test {

// The kernel sets of this build that this CPU can run, best first.
std::vector<std::string> runnable_kernel_sets();

// Returns once every other thread of the process is asleep.
void wait_for_other_threads();

// Sets the library's thread count for a scope.
class ThreadCount {
 public:
  explicit ThreadCount(int32_t count);
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount();

 private:
  int32_t previous_;
};

}  // namespace optim_test
