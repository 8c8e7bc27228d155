// One GPU, as its driver presents it. Any thread may use it, and it lasts as long as the process.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "generators/gpu_abi.h"
#include "runtime/memory/space.h"

namespace optim {

// The driver's own handles.
using Stream = void*;
using Event = void*;

// The arguments of every kernel; see gpu_abi.h.
struct KernelArguments {
  std::array<void*, 2 + abi::kGpuComponents> buffers;
  int32_t first_record, record_count;
};

// What a caller's `data` refers to.
struct Extent {
  Address start;
  std::optional<int64_t> bytes;  // Where the driver can tell.
};

// Addresses here have no Space. Failures are Fault::kMemory or Fault::kDevice.
class Device {
 public:
  Device() = default;
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] virtual abi::GpuApi api() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool has_f64() const = 0;
  [[nodiscard]] virtual int64_t memory_bytes() const = 0;
  // 10 × major + minor for CUDA, or else 0.
  [[nodiscard]] virtual int compute_capability() const = 0;
  [[nodiscard]] virtual Extent locate(void* data) const = 0;
  // That a kernel may read this buffer, and write it too if it `writes`.
  virtual void check_access(void* buffer, bool writes) const = 0;

  virtual Address allocate(int64_t bytes) = 0;
  virtual void release(const Address& address) noexcept = 0;
  // Host memory that transfers reach at full speed, and without blocking.
  virtual std::byte* allocate_pinned(int64_t bytes) = 0;
  virtual void release_pinned(std::byte* memory) noexcept = 0;

  virtual Stream create_stream() = 0;
  virtual void destroy_stream(Stream stream) noexcept = 0;
  // Whether it stands for another stream in each thread.
  [[nodiscard]] virtual bool is_per_thread(Stream stream) const = 0;
  // Between hold() and let_go(), drain() can wait for a stream that its owner has destroyed.
  virtual void hold(Stream stream) = 0;
  virtual void let_go(Stream stream) noexcept = 0;
  virtual void drain(Stream stream) = 0;

  // Tells one capture in a graph from every other. Empty for a stream that does its work.
  [[nodiscard]] virtual std::optional<uint64_t> capture_of(Stream) const { return {}; }
  // For a stream that is being captured. The flag is set once nothing can replay the graph.
  virtual void watch_graph(Stream, const std::shared_ptr<std::atomic<bool>>& /*gone*/) {}
  // Makes each replay do a mark() here, of an event that is not null.
  virtual void mark_in_graph(Stream, Event) {}

  // These only queue work. It starts no later than the next mark() or finish().
  virtual void upload(Stream stream, std::span<const std::byte> from, const Address& to) = 0;
  virtual void download(Stream stream, const Address& from, std::span<std::byte> to) = 0;
  virtual void copy(Stream stream, const Address& from, const Address& to, int64_t bytes) = 0;
  virtual void zero(Stream stream, const Address& at, int64_t bytes) = 0;
  virtual void launch(Stream stream, const abi::GpuKernel& kernel, int64_t groups,
                      const KernelArguments& arguments) = 0;
  // Compiles the kernel, if launch() has not yet.
  virtual void load(const abi::GpuKernel& kernel) = 0;

  // Moves `event`, which is null at first, to the stream's present end.
  virtual void mark(Stream stream, Event& event) = 0;
  virtual void queue_wait(Stream stream, Event event) = 0;
  virtual void wait(Event event) = 0;
  virtual void destroy_event(Event event) noexcept = 0;
  virtual void finish(Stream stream) = 0;
};

// These load the driver, and fail with Fault::kUnsupported if there is none.
Device& cuda_device(int64_t index);
Device& opencl_device(Stream queue);

}  // namespace optim
