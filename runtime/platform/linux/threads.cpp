#include "runtime/platform/threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

namespace optim::platform {
namespace {

class JoiningThread final : public Thread {
 public:
  explicit JoiningThread(std::function<void()> body) : thread_(std::move(body)) {}
  ~JoiningThread() override { thread_.join(); }

 private:
  std::thread thread_;
};

}  // namespace

bool has_threads() { return true; }

int usable_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One holds only 1,024 CPUs.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) {
    return CPU_COUNT_S(sizeof(mask), mask.data());
  }
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::unique_ptr<Thread> start_thread(std::function<void()> body) noexcept try {
  return std::make_unique<JoiningThread>(std::move(body));
} catch (const std::exception&) {
  return nullptr;
}

void yield() { std::this_thread::yield(); }

int64_t process_id() { return getpid(); }

bool call_in_forked_child(void (*handler)()) {
  return pthread_atfork(nullptr, nullptr, handler) == 0;
}

}  // namespace optim::platform
