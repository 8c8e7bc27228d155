#include "tests/conformance/machine.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/support/support.h"

namespace optim_test {

std::vector<std::string> runnable_kernel_sets() {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool sse41 = __builtin_cpu_supports("sse4.1");
  const std::string_view built = BUILT_KERNEL_SETS;
  std::vector<std::string> sets;
  for (const auto& [name, runs] : {std::pair{"avx512", avx512}, {"avx2", avx2}, {"sse41", sse41}}) {
    if (runs && built.find(name) != std::string_view::npos) sets.emplace_back(name);
  }
  return sets;
}

void wait_for_other_threads() {
  const auto awake = [](const std::filesystem::path& task) {
    std::string status;
    std::getline(std::ifstream(task / "stat"), status);
    return !status.empty() && status.find(") S ") == std::string::npos;
  };
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    while (awake(task.path())) std::this_thread::yield();
  }
}

ThreadCount::ThreadCount(int32_t count) {
  OPTIM_INIT(optim_info, info);
  check(optim_get_info(&info));
  previous_ = info.num_threads;
  check(optim_set_num_threads(count));
}

ThreadCount::~ThreadCount() { EXPECT_EQ(optim_set_num_threads(previous_), OPTIM_OK); }

}  // namespace optim_test
