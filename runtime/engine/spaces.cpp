#include "runtime/engine/spaces.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/fork.h"

namespace optim {

Queue& Spaces::queue(abi::GpuApi api, int64_t index, Stream stream) {
  claim_gpus();
  for (const auto& queue : queues_) {
    if (queue->was_named(api, index, stream)) return *queue;
  }
  Device& device = api == abi::GpuApi::kCuda ? cuda_device(index) : opencl_device(stream);
  auto found =
      std::ranges::find(queues_, &device, [](const auto& each) { return &each->device(); });
  if (found == queues_.end()) {
    found = queues_.insert(found, std::make_unique<Queue>(*this, device));
    if (lender_ != nullptr) (*found)->pools().borrow_from(*lender_, index);
  }
  (*found)->follow(index, stream);
  if (uncapturable_ != nullptr && (*found)->capture()) {
    fail(Fault::kUnsupported, "its stream is being captured in a CUDA graph, which ", uncapturable_,
         " cannot be part of");
  }
  return **found;
}

Queue* Spaces::captured_queue() const {
  for (const auto& queue : queues_) {
    if (queue->capture()) return queue.get();
  }
  return nullptr;
}

void Spaces::check_streams_are_shared() const {
  for (const auto& queue : queues_) queue->check_stream_is_shared();
}

void Spaces::check_gpus() const {
  if (!queues_.empty()) claim_gpus();
}

Disk& Spaces::disk(std::string_view folder) {
  const auto found = std::ranges::find(disks_, folder, &Disk::folder);
  return found != disks_.end() ? **found
                               : *disks_.emplace_back(std::make_unique<Disk>(*this, folder));
}

bool Spaces::is_in_memory(std::string_view folder) const {
  const auto found = std::ranges::find(disks_, folder, &Disk::folder);
  return found != disks_.end() ? (*found)->is_in_memory()
                               : platform::ScratchFile::is_in_memory(Disk::path_of(folder).c_str());
}

void Spaces::close_empty_disks() {
  std::erase_if(disks_, [](const auto& disk) { return disk->empty(); });
}

void Spaces::check_disks() {
  close_empty_disks();
  for (const auto& disk : disks_) disk->check_own();
}

}  // namespace optim
