#include "runtime/engine/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <set>
#include <thread>
#include <vector>

namespace optim {
namespace {

// The counts are plain ints, so ThreadSanitizer also checks that tasks happen before the return.
void expect_each_task_once(int64_t count) {
  std::vector<int> runs(count);
  parallel_for(count, [&](int64_t index) { ++runs[index]; });
  EXPECT_EQ(runs, std::vector<int>(count, 1));
}

TEST(ThreadPool, RunsEachTaskOnceWhileCallersCompeteAndResizeIt) {
  std::vector<std::thread> callers(3);
  for (std::thread& caller : callers) {
    caller = std::thread([] {
      for (int round = 0; round < 300; ++round) {
        if (round % 50 == 0) set_thread_count(1 + round / 50);
        expect_each_task_once(round % 37);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPool, RunsAsManyTasksAtOnceAsItHasThreads) {
  constexpr int kThreads = 3;
  set_thread_count(kThreads);
  std::atomic<int> arrived = 0;
  std::vector<std::thread::id> threads(kThreads);
  parallel_for(kThreads, [&](int64_t index) {
    threads[index] = std::this_thread::get_id();
    ++arrived;
    for (int turn = 0; turn < 10'000 && arrived < kThreads; ++turn) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), kThreads);
}

}  // namespace
}  // namespace optim
