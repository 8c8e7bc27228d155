// OpenCL. A Device is one device in one context, which it retains along with the compiled kernels.
#include <map>
#include <memory>
#include <mutex>

#include "runtime/device/gpu_kernels.h"
#include "runtime/device/opencl_driver.h"

namespace optim {
namespace opencl {
namespace {

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

class OpenClDevice final : public Device {
 public:
  OpenClDevice(Handle context, Handle device)
      : context_(context),
        device_(device),
        has_f64_(ask<Flags>(cl_.device_info, device, kDeviceDoubleFpConfig) != 0),
        housekeeping_(create_stream()) {
    call(cl_.retain_context, context);
  }

  [[nodiscard]] abi::GpuApi api() const override { return abi::GpuApi::kOpenCl; }
  [[nodiscard]] std::string name() const override { return "the OpenCL device"; }
  [[nodiscard]] bool has_f64() const override { return has_f64_; }
  [[nodiscard]] int64_t memory_bytes() const override {
    return ask<int64_t>(cl_.device_info, device_, kDeviceGlobalMemSize);
  }
  [[nodiscard]] int compute_capability() const override { return 0; }

  // A sub-buffer becomes its parent, so that overlaps show and more tensors share a launch.
  [[nodiscard]] Extent locate(void* data) const override {
    if (ask<Handle>(cl_.memory_info, data, kMemContext) != context_) {
      refuse("its buffer and its queue belong to different OpenCL contexts");
    }
    auto* const parent = ask<Handle>(cl_.memory_info, data, kMemParent);
    Handle buffer = parent != nullptr ? parent : data;
    if (ask<uintptr_t>(cl_.memory_info, buffer, kMemHostPointer) % abi::kGpuAlignment != 0) {
      refuse("its buffer uses host memory that is not at a multiple of ", abi::kGpuAlignment);
    }
    const size_t offset = parent != nullptr ? ask<size_t>(cl_.memory_info, data, kMemOffset) : 0;
    return {Address::at(offset, {nullptr, buffer}), ask<size_t>(cl_.memory_info, data, kMemSize)};
  }

  // Drivers do not check, and what a kernel then does is undefined.
  void check_access(void* buffer, bool writes) const override {
    const auto flags = ask<Flags>(cl_.memory_info, buffer, kMemFlags);
    if ((flags & kWriteOnly) != 0) refuse("a tensor lies in a CL_MEM_WRITE_ONLY buffer");
    if (writes && (flags & kReadOnly) != 0) {
      refuse("a tensor that would be written lies in a CL_MEM_READ_ONLY buffer");
    }
  }

  Address allocate(int64_t bytes) override {
    return {nullptr, {nullptr, create(cl_.create_buffer, context_, kReadWrite, bytes, nullptr)}};
  }
  void release(const Address& address) noexcept override {
    cl_.release_buffer.call(address.place.buffer);
  }

  // Drivers pin a buffer that they allocated on the host, for as long as it is mapped.
  std::byte* allocate_pinned(int64_t bytes) override {
    std::unique_ptr<void, decltype(cl_.release_buffer.call)> buffer(
        create(cl_.create_buffer, context_, kReadWrite | kAllocateOnHost, bytes, nullptr),
        cl_.release_buffer.call);
    void* memory = create(cl_.map, housekeeping_, buffer.get(), 1, kMapReadWrite, 0, bytes, 0,
                          nullptr, nullptr);
    const std::lock_guard lock(mutex_);
    Handle& kept = pinned_[memory];
    kept = buffer.release();
    return static_cast<std::byte*>(memory);
  }
  void release_pinned(std::byte* memory) noexcept override {
    const std::lock_guard lock(mutex_);
    Handle buffer = pinned_.extract(memory).mapped();
    cl_.unmap.call(housekeeping_, buffer, memory, 0, nullptr, nullptr);
    cl_.finish.call(housekeeping_);
    cl_.release_buffer.call(buffer);
  }

  Stream create_stream() override { return create(cl_.create_queue, context_, device_, 0); }
  void destroy_stream(Stream stream) noexcept override { cl_.release_queue.call(stream); }
  [[nodiscard]] bool is_per_thread(Stream) const override { return false; }
  void hold(Stream stream) override { call(cl_.retain_queue, stream); }
  void let_go(Stream stream) noexcept override { cl_.release_queue.call(stream); }
  void drain(Stream stream) override { finish(stream); }

  void upload(Stream stream, std::span<const std::byte> from, const Address& to) override {
    enqueue(cl_.write, stream, to.place.buffer, 0, to.offset(), from.size(), from.data());
  }
  void download(Stream stream, const Address& from, std::span<std::byte> to) override {
    enqueue(cl_.read, stream, from.place.buffer, 0, from.offset(), to.size(), to.data());
  }
  void copy(Stream stream, const Address& from, const Address& to, int64_t bytes) override {
    enqueue(cl_.copy, stream, from.place.buffer, to.place.buffer, from.offset(), to.offset(),
            bytes);
  }
  void zero(Stream stream, const Address& at, int64_t bytes) override {
    const std::byte pattern{};
    enqueue(cl_.fill, stream, at.place.buffer, &pattern, 1, at.offset(), bytes);
  }

  void load(const abi::GpuKernel& kernel) override {
    const std::lock_guard lock(mutex_);
    compiled(kernel);
  }

  // A kernel holds its arguments, so threads take turns.
  void launch(Stream stream, const abi::GpuKernel& kernel, int64_t groups,
              const KernelArguments& arguments) override {
    const std::lock_guard lock(mutex_);
    Handle handle = compiled(kernel);
    uint32_t index = 0;
    const auto pass = [&](const auto& value) {
      call(cl_.set_argument, handle, index++, sizeof(value), static_cast<const void*>(&value));
    };
    for (Handle buffer : arguments.buffers) pass(buffer);
    pass(arguments.first_record);
    pass(arguments.record_count);
    call(cl_.set_argument, handle, index, kernel.shared_bytes, nullptr);
    const size_t group_size = abi::kGpuThreads;
    const size_t threads = groups * group_size;
    enqueue(cl_.launch, stream, handle, 1, nullptr, &threads, &group_size);
  }

  void mark(Stream stream, Event& event) override {
    Event next = nullptr;
    call(cl_.marker, stream, 0, nullptr, &next);
    if (event != nullptr) destroy_event(event);
    event = next;
    call(cl_.flush, stream);
  }
  void queue_wait(Stream stream, Event event) override {
    call(cl_.barrier, stream, 1, &event, nullptr);
  }
  void wait(Event event) override { call(cl_.wait, 1, &event); }
  void destroy_event(Event event) noexcept override { cl_.release_event.call(event); }
  void finish(Stream stream) override { call(cl_.finish, stream); }

 private:
  Handle compiled(const abi::GpuKernel& kernel) {
    Handle& handle = kernels_[&kernel];
    if (handle != nullptr) return handle;
    const std::string source = source_of(kernel);
    const char* const text = source.c_str();
    const std::unique_ptr<void, decltype(cl_.release_program.call)> program(
        create(cl_.create_program, context_, 1, &text, nullptr), cl_.release_program.call);
    const bool exact = (ask<Flags>(cl_.device_info, device_, kDeviceSingleFpConfig) &
                        kCorrectlyRoundedDivideSqrt) != 0;
    const char* options = exact ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    if (cl_.build.call(program.get(), 1, &device_, options, nullptr, nullptr) != 0) {
      fail(Fault::kDevice, "OpenCL cannot compile kernel ", kernel.name, ": ",
           log_of(program.get()));
    }
    std::unique_ptr<void, decltype(cl_.release_kernel.call)> created(
        create(cl_.create_kernel, program.get(), kernel.name), cl_.release_kernel.call);
    check_limits(created.get(), kernel);
    return handle = created.release();
  }

  // A launch would fail too, but perhaps after others have written.
  void check_limits(Handle handle, const abi::GpuKernel& kernel) const {
    size_t threads = 0;
    int64_t local_bytes = 0;  // Without the argument's, which is not yet set.
    call(cl_.kernel_info, handle, device_, kKernelWorkGroupSize, sizeof(threads), &threads,
         nullptr);
    call(cl_.kernel_info, handle, device_, kKernelLocalMemSize, sizeof(local_bytes), &local_bytes,
         nullptr);
    if (threads < abi::kGpuThreads) {
      fail(Fault::kUnsupported, name(), " runs kernel ", kernel.name, " in work-groups of at most ",
           threads, ", but liboptim needs ", abi::kGpuThreads);
    }
    local_bytes += kernel.shared_bytes;
    const auto available = ask<int64_t>(cl_.device_info, device_, kDeviceLocalMemSize);
    if (local_bytes > available) {
      fail(Fault::kUnsupported, name(), " has ", available, " bytes of local memory, but kernel ",
           kernel.name, " needs ", local_bytes);
    }
  }

  std::string log_of(Handle program) const {
    size_t size = 0;
    call(cl_.build_info, program, device_, kProgramBuildLog, 0, nullptr, &size);
    std::string log(size, '\0');
    call(cl_.build_info, program, device_, kProgramBuildLog, size, log.data(), nullptr);
    return log;
  }

  const Driver& cl_ = driver();
  Handle context_, device_;
  bool has_f64_;
  Stream housekeeping_;
  std::mutex mutex_;
  std::map<const abi::GpuKernel*, Handle> kernels_;
  std::map<void*, Handle> pinned_;
};

}  // namespace
}  // namespace opencl

Device& opencl_device(Stream queue) {
  using namespace opencl;
  const Driver::Info& info = driver().queue_info;
  if (queue == nullptr) refuse("an OpenCL tensor needs a command queue as its stream");
  if ((ask<Flags>(info, queue, kQueueProperties) & kOutOfOrder) != 0) {
    fail(Fault::kUnsupported, "its OpenCL queue is out of order; liboptim needs one in order");
  }
  auto* const context = ask<Handle>(info, queue, kQueueContext);
  auto* const device = ask<Handle>(info, queue, kQueueDevice);
  static std::mutex mutex;
  static auto& devices = *new std::map<std::pair<Handle, Handle>, OpenClDevice>;
  const std::lock_guard lock(mutex);
  return devices.try_emplace({context, device}, context, device).first->second;
}

}  // namespace optim
