// All the memory beyond the host's that one optimizer, or one thread without one, has met.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "runtime/device/queue.h"
#include "runtime/engine/streamer.h"
#include "runtime/memory/disk.h"

namespace optim {

class Spaces {
 public:
  // Each call of the C API names its streams anew.
  void begin_call() {
    for (const auto& queue : queues_) queue->begin_call();
    uncapturable_ = "this call";
  }
  // A stream that is being captured in a graph is refused as soon as the call names it. This says
  // what to call the call then, or with null, that it does not mind.
  void refuse_capture_of(const char* call) { uncapturable_ = call; }

  // Before any GPU is met. State and frames there then come from the lender.
  void set_lender(Lender* lender) { lender_ = lender; }
  [[nodiscard]] bool borrows() const { return lender_ != nullptr && !queues_.empty(); }
  // On the caller's thread, once work that went on after its call is over.
  void settle_loans() {
    for (const auto& queue : queues_) queue->pools().settle_loans();
  }

  // The queue for a tensor's GPU, which now follows the tensor's stream.
  Queue& queue(abi::GpuApi api, int64_t index, Stream stream);
  // One whose stream, as this call has named it, is being captured; or null.
  [[nodiscard]] Queue* captured_queue() const;
  // That this call's streams are the same ones to another thread.
  void check_streams_are_shared() const;
  // That this process was not forked from one that used these GPUs.
  void check_gpus() const;

  Disk& disk(std::string_view folder);
  // Whether disk(folder) is, or would be, in the host's memory.
  [[nodiscard]] bool is_in_memory(std::string_view folder) const;
  void close_empty_disks();
  // That no state is on the disk of a process that forked this one.
  void check_disks();

  [[nodiscard]] Streamer& streamer() { return streamer_; }
  [[nodiscard]] const Streamer& streamer() const { return streamer_; }

 private:
  const char* uncapturable_ = nullptr;
  Lender* lender_ = nullptr;
  std::vector<std::unique_ptr<Queue>> queues_;
  std::vector<std::unique_ptr<Disk>> disks_;
  Streamer streamer_;  // Last, since its frames are the queues' memory.
};

}  // namespace optim
