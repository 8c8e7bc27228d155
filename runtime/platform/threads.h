// Threads, on systems that have them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace optim::platform {

bool has_threads();

// The CPUs that this process may run on.
int usable_cpus();

// Destroying it waits for its function to return.
class Thread {
 public:
  virtual ~Thread() = default;
};

// Null if there are no threads, or the system grants no more: the caller then does the work itself.
[[nodiscard]] std::unique_ptr<Thread> start_thread(std::function<void()> body) noexcept;

void yield();  // Lets another thread have this CPU.

// It tells a forked child from its parent.
int64_t process_id();

// A forked child has only the thread that forked. Returns whether `handler` was registered.
bool call_in_forked_child(void (*handler)());

}  // namespace optim::platform
