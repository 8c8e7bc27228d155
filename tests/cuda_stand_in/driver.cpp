// The driver API for devices, kernels and streams, as far as liboptim and its tests use it.
#include <algorithm>

#include "tests/cuda_stand_in/machine.h"

using namespace stand_in;

namespace {

// Those of a T4, the oldest GPU that liboptim supports.
constexpr int kMaxThreads = 1024;
constexpr int kMaxSharedBytes = 48 << 10;
constexpr ptx::Extents kMaxBlock{1024, 1024, 64};
constexpr ptx::Extents kMaxGrid{0x7fffffff, 65535, 65535};
constexpr size_t kMaxParameterBytes = 4096;

int attribute_of(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 7;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 5;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 40;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    default:
      misuse("the stand-in does not know attribute ", attribute);
  }
}

bool within(const ptx::Extents& extents, const ptx::Extents& limits) {
  return std::ranges::equal(extents, limits,
                            [](uint32_t n, uint32_t limit) { return n >= 1 && n <= limit; });
}

// A module holds one kernel, and both handles are its address.
ptx::Kernel& kernel_of(const void* handle) {
  for (ptx::Kernel& kernel : Machine::current().modules) {
    if (&kernel == handle) return kernel;
  }
  misuse("the module was not loaded into the current context");
}

CUevent_st& uncaptured(CUevent_st& event) {
  require(event.capture.expired(), "the event was recorded in a capture that is still going on");
  return event;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// ---- Devices and contexts

CUresult cuInit(unsigned flags) {
  return enter(__func__, [&](Machine& m) {
    require(flags == 0, "the flags must be 0");
    m.initialised = true;
  });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY    ? "out of memory"
          : error == CUDA_ERROR_INVALID_DEVICE ? "invalid device ordinal"
                                               : "a fault of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, [&](Machine& m) { *count = static_cast<int>(m.contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter(__func__, [&](Machine& m) { *device = m.context_of(ordinal).device; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return enter(__func__, [&](Machine& m) {
    m.context_of(device);
    *value = attribute_of(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return enter(__func__, [&](Machine& m) {
    m.context_of(device);
    *bytes = Memory::kCapacity;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return enter(__func__, [&](Machine& m) {
    *context = &m.context_of(device);
    (*context)->retained = true;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(__func__, [&](Machine& m) {
    const auto is_it = [&](const CUctx_st& known) { return &known == context && known.retained; };
    require(std::ranges::any_of(m.contexts, is_it), "this is not a retained primary context");
    Machine::stack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* popped) {
  return enter(__func__, [&](Machine&) {
    CUctx_st& context = Machine::current();
    if (popped != nullptr) *popped = &context;
    Machine::stack().pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return enter(__func__, [&](Machine&) {
    *context = Machine::stack().empty() ? nullptr : Machine::stack().back();
  });
}

CUresult cuCtxSynchronize() {
  return enter(__func__, [&](Machine& m) {
    for (const Capture* capture : m.captures) {
      require(capture->stream->device != Machine::current().device, "a stream is being captured");
    }
    m.wait_for(Machine::current());
  });
}

// ---- Kernels

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return enter(__func__, [&](Machine&) {
    auto& modules = Machine::current().modules;
    *module = reinterpret_cast<CUmodule>(&modules.emplace_back(static_cast<const char*>(image)));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return enter(__func__, [&](Machine&) {
    if (kernel_of(module).name() != name) throw Failure(CUDA_ERROR_NOT_FOUND);
    *function = reinterpret_cast<CUfunction>(module);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return enter(__func__, [&](Machine& m) {
    const ptx::Kernel& kernel = kernel_of(function);
    require(arguments != nullptr && extra == nullptr, "the stand-in takes only kernelParams");
    const ptx::Launch launch{{grid_x, grid_y, grid_z},
                             {block_x, block_y, block_z},
                             shared_bytes,
                             kernel.pack(arguments)};
    require(within(launch.grid, kMaxGrid), "the grid is empty or too large");
    require(within(launch.block, kMaxBlock) && block_x * block_y * block_z <= kMaxThreads,
            "the block is empty or too large");
    require(shared_bytes <= kMaxSharedBytes, "the block wants too much shared memory");
    require(launch.parameters.size() <= kMaxParameterBytes, "the parameters are too large");
    if (std::ranges::count(m.launched, &kernel) == 0) m.launched.push_back(&kernel);
    const int counted = Machine::stream(stream).capture == nullptr ? 1 : 0;
    m.counts["kernels queued"] += counted;
    Machine::enqueue(stream, [&m, &kernel, launch, counted, device = Machine::current().device] {
      m.counts["kernels run"] += counted;
      kernel.run(launch, [&](uint64_t address) { return m.memory.visible(device, address); });
    });
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return enter(__func__, [&](Machine&) { Machine::enqueue(stream, [=] { function(data); }); });
}

// ---- Streams and events

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return enter(__func__, [&](Machine&) {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    const auto kind =
        flags == CU_STREAM_NON_BLOCKING ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking;
    *stream = reinterpret_cast<CUstream>(&Machine::current().streams.create(kind));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return enter(__func__, [&](Machine&) {
    Stream& stream = Machine::stream(handle);
    require(stream.kind != Stream::Kind::kDefault, "the default stream cannot be destroyed");
    stream.destroyed = true;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enter(__func__, [&](Machine& m) {
    require(Machine::stream(stream).capture == nullptr, "the stream is being captured");
    m.wait_for(Machine::stream(stream).end());
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return enter(__func__, [&](Machine& m) {
    require(flags == CU_EVENT_WAIT_DEFAULT, "these flags are for capturing graphs");
    require(m.event(event).capture.lock() == Machine::stream(stream).capture,
            "the wait would cross the bounds of a capture");
    Machine::enqueue(stream, [mark = m.event(event).mark] { mark.reach(); });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return enter(__func__, [&](Machine& m) {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), "unknown flags");
    auto created = std::make_unique<CUevent_st>(CUevent_st{Machine::current().device, {}});
    *event = created.get();
    m.events[*event] = std::move(created);
  });
}

CUresult cuEventDestroy(CUevent event) {
  return enter(__func__, [&](Machine& m) { m.events.erase(&m.event(event)); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return enter(__func__, [&](Machine& m) { m.record(handle, stream); });
}

CUresult cuEventQuery(CUevent handle) {
  // Nothing gets done by itself, so a caller that keeps asking is taken to be waiting.
  constexpr int kPatience = 1000;
  return enter(__func__, [&](Machine& m) {
    CUevent_st& event = uncaptured(m.event(handle));
    if (++event.queries == kPatience) m.wait_for(event.mark);
    if (!event.mark.reached()) throw Failure(CUDA_ERROR_NOT_READY);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return enter(__func__, [&](Machine& m) { m.wait_for(uncaptured(m.event(event)).mark); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
