#include "runtime/fork.h"

#include <atomic>

#include "runtime/platform/threads.h"

namespace optim {
namespace {

// It changes only while a child has one thread.
constinit int64_t this_generation = 1;

void lock_for_fork() {
  packs_mutex().lock();
  tables_mutex().lock();
}

void unlock_after_fork() {
  tables_mutex().unlock();
  packs_mutex().unlock();
}

[[maybe_unused]] const bool kForkWaits =
    platform::call_around_fork(lock_for_fork, unlock_after_fork, [] {
      ++this_generation;
      unlock_after_fork();
    });

}  // namespace

int64_t generation() { return this_generation; }

// A child has none of a driver's threads, and would wait for them for ever.
void claim_gpus() {
  static std::atomic<int64_t> user;
  if (user == 0) user = generation();
  if (user != generation()) {
    throw Stranded(
        "this process was forked from one that had used a GPU, and no driver survives that: "
        "start it afresh, as Python's \"spawn\" does");
  }
}

std::mutex& packs_mutex() {
  static std::mutex mutex;
  return mutex;
}

std::mutex& tables_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace optim
