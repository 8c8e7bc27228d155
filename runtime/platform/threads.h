// Threads, on systems that have them.
#pragma once

#include <functional>
#include <memory>

namespace optim::platform {

bool has_threads();

// The CPUs that this process may run on. If OpenMP has bound the caller to one of its places, they
// are those of all its places, and new threads run on all of them too.
int usable_cpus();

// Destroying it waits for its function to return.
class Thread {
 public:
  virtual ~Thread() = default;
};

// Null if there are no threads, or the system grants no more: the caller then does the work itself.
[[nodiscard]] std::unique_ptr<Thread> start_thread(std::function<void()> body) noexcept;

void yield();  // Lets another thread have this CPU.

// As pthread_atfork; any may be null. Returns whether they were registered.
bool call_around_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace optim::platform
