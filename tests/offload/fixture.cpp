#include "tests/offload/fixture.h"

#include <unistd.h>

namespace optim_test {

std::filesystem::path default_folder() {
  OPTIM_INIT(optim_info, info);
  check(optim_get_info(&info));
  return info.offload_dir;
}

Offload::Offload()
    : folder(default_folder() / ("offload-" + std::to_string(getpid()))),
      checkpoint(folder.string() + ".safetensors") {
  std::filesystem::create_directories(folder);
  disk.reset();
}

Offload::~Offload() {
  disk.reset();
  std::filesystem::remove_all(folder);
  std::filesystem::remove(checkpoint);
}

Options Offload::on_disk(const Options& more) const {
  return Options{{"offload", "disk"}, {"offload_dir", folder.string()}} | more;
}

Options Offload::offloaded(const Options& more) const {
  return on_a_gpu() ? Options{{"offload", "cpu"}} | more : on_disk(more);
}

Optimizer adamw(const std::vector<int64_t>& sizes, const Options& options) {
  Tensors params;
  for (const int64_t size : sizes) params.push_back(weights(size));
  return Optimizer("adamw", options, params);
}

Tensors gradients_for(const Optimizer& optimizer, uint64_t seed) {
  Random random(seed);
  return random_like(optimizer.params, random, optimizer.loss_scale());
}

optim_offload_stats offload_stats(const Optimizer& optimizer) {
  OPTIM_INIT(optim_offload_stats, stats);
  check(optim_get_offload_stats(optimizer.c(), &stats));
  return stats;
}

int64_t bytes_away(const Optimizer& optimizer) {
  const optim_offload_stats stats = offload_stats(optimizer);
  return stats.host_bytes + stats.disk_bytes;
}

}  // namespace optim_test
