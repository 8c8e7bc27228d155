// The process's worker threads.
#pragma once

#include <cstdint>

namespace optim {

// The first that there is of: set_thread_count()'s, $LIBOPTIM_NUM_THREADS, the host's,
// $OMP_NUM_THREADS, and the number of CPUs.
int thread_count();
void set_thread_count(int count);
// That of the framework which the library serves.
void set_host_thread_count(int64_t count);

// Calls task(context, i) once for each i under `count`, in any order and on any threads, under
// platform::FloatMode. A caller that finds the workers busy does its tasks alone.
void run_tasks(int64_t count, void (*task)(const void* context, int64_t index),
               const void* context);

template <typename Task>
void parallel_for(int64_t count, const Task& task) {
  run_tasks(
      count,
      [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); },
      &task);
}

}  // namespace optim
