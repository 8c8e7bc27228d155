// What the suite knows of the machine, without asking the library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace optim_test {

// The kernel sets of this build that this CPU can run, best first.
std::vector<std::string> runnable_kernel_sets();

// The thread's floating-point controls, without the flags that any arithmetic may set.
uint64_t float_mode();
void set_float_mode(uint64_t mode);
// The default one, and then some that a caller might choose.
std::vector<uint64_t> float_modes();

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
