#include "runtime/engine/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>
#include <vector>

#include "runtime/error.h"
#include "runtime/platform/cpu.h"
#include "runtime/platform/threads.h"

namespace optim {
namespace {

constexpr int kMaxThreads = 1024;

// Some tens of microseconds: enough to stay awake from measure to apply, and too little to take
// time from the forward pass.
constexpr int kSpins = 2000;

struct Region {
  void (*task)(const void*, int64_t);
  const void* context;
  int64_t count;
  std::atomic<int64_t> next{0};

  void drain() {
    const platform::FloatMode mode;
    for (int64_t index = next++; index < count; index = next++) task(context, index);
  }
};

class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads) {
    workers_.reserve(threads - 1);
    // Fewer threads will do, if the system grants no more.
    while (std::ssize(workers_) < threads - 1) {
      auto worker = platform::start_thread([this] { work(); });
      if (!worker) break;
      workers_.push_back(std::move(worker));
    }
  }

  ~ThreadPool() {
    stopping_ = true;
    announce();
    workers_.clear();
  }

  [[nodiscard]] int threads() const { return threads_; }

  // Waits only for workers that joined in, so one that is slow to wake costs nothing.
  void run(Region& region) {
    region_ = &region;
    announce();
    region.drain();
    region_ = nullptr;
    for (int spins = 0; inside_ != 0; ++spins) {
      spins < kSpins ? platform::relax() : platform::yield();
    }
  }

 private:
  void announce() {
    {
      const std::lock_guard lock(mutex_);
      ++epoch_;
    }
    wake_.notify_all();
  }

  void work() {
    for (uint64_t seen = 0; !stopping_;) {
      for (int spins = 0; spins < kSpins && epoch_ == seen; ++spins) platform::relax();
      if (epoch_ == seen) {
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [&] { return epoch_ != seen; });
      }
      seen = epoch_;
      ++inside_;
      if (Region* region = region_) region->drain();
      --inside_;
    }
  }

  int threads_;
  std::atomic<Region*> region_{nullptr};
  std::atomic<int> inside_{0};
  std::atomic<uint64_t> epoch_{0};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::unique_ptr<platform::Thread>> workers_;
};

// The pool is never destroyed at exit, when another thread may still be stepping.
constinit ThreadPool* pool = nullptr;
constinit std::atomic<bool> pool_taken{false};

// The thread count is the first of these that is not 0.
constinit std::atomic<int> chosen_count{0};
constinit std::atomic<int> host_count{0};
constinit std::atomic<int> default_count{0};

// A forked child has none of the workers, and perhaps a lock that one of them held.
[[maybe_unused]] const bool kForkHandler = platform::call_around_fork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_taken = false;
});

// Tasks may already have written by the time a later region starts, so this must not throw.
bool resize_pool(int threads) noexcept {
  if (pool != nullptr && pool->threads() == threads) return true;
  delete pool;
  pool = nullptr;
  try {
    pool = new ThreadPool(threads);
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

// 0 if it is not set.
int count_from_liboptim_variable() {
  const char* setting = std::getenv("LIBOPTIM_NUM_THREADS");
  if (setting == nullptr || *setting == '\0' || !platform::has_threads()) return 0;
  const std::string_view text = setting;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(setting, end, count).ptr != end || count < 1 || count > kMaxThreads) {
    refuse("LIBOPTIM_NUM_THREADS must be from 1 to ", kMaxThreads, ", not '", text, "'");
  }
  return count;
}

// The first of OpenMP's list is for the outermost region. Like OpenMP, it ignores a bad value.
int64_t count_from_openmp_or_cpus() {
  if (const char* setting = std::getenv("OMP_NUM_THREADS")) {
    char* end = nullptr;
    const int64_t count = std::strtoll(setting, &end, 10);
    end += std::strspn(end, " \t");
    if (count > 0 && (*end == '\0' || *end == ',')) return count;
  }
  return platform::usable_cpus();
}

int possible_count(int64_t count) {
  return static_cast<int>(std::clamp<int64_t>(count, 1, platform::has_threads() ? kMaxThreads : 1));
}

}  // namespace

int thread_count() {
  if (int unset = 0; chosen_count == 0 && default_count == 0) {
    chosen_count.compare_exchange_strong(unset, count_from_liboptim_variable());
    default_count = possible_count(count_from_openmp_or_cpus());
  }
  return chosen_count != 0 ? chosen_count : host_count != 0 ? host_count : default_count;
}

void set_host_thread_count(int64_t count) { host_count = possible_count(count); }

void set_thread_count(int count) {
  if (count < 1 || count > kMaxThreads) {
    refuse("the number of threads must be from 1 to ", kMaxThreads, ", not ", count);
  }
  if (count > 1 && !platform::has_threads()) {
    fail(Fault::kUnsupported, "the minimal configuration has one thread, not ", count);
  }
  chosen_count = count;
}

void run_tasks(int64_t count, void (*task)(const void*, int64_t), const void* context) {
  Region region{.task = task, .context = context, .count = count};
  const int threads = thread_count();
  if (count < 2 || threads < 2 || pool_taken.exchange(true)) {
    region.drain();
    return;
  }
  resize_pool(threads) ? pool->run(region) : region.drain();
  pool_taken = false;
}

}  // namespace optim
