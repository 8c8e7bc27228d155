// The driver API for allocating and copying.
#include <bit>
#include <cstring>

#include "tests/cuda_stand_in/machine.h"

using namespace stand_in;

namespace {

uint64_t allocate(Machine& m, int owner, size_t size) {
  require(size > 0, "an allocation cannot be empty");
  const uint64_t address = size <= Memory::kCapacity ? m.memory.allocate(owner, size) : 0;
  if (address == 0) throw Failure(CUDA_ERROR_OUT_OF_MEMORY);
  return address;
}

// Such a copy may hold up the host, and so counts as a wait.
bool note_if_pageable(Machine& m, const void* host, size_t size, CUstream stream) {
  if (m.memory.is_pinned(host, size)) return false;
  require(Machine::stream(stream).capture == nullptr, "a capture cannot copy pageable memory");
  ++m.counts["pageable copies"];
  ++m.counts["waits"];
  return true;
}

void note_if_behind(Machine& m, CUstream stream) {
  if (!Machine::stream(stream).end().reached()) ++m.counts["copies behind other work"];
}

// Pageable memory is read before the call returns, but may be written as late as pinned memory is.
void copy_to_device(Machine& m, CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  (void)m.memory.on_device(to, size);
  note_if_behind(m, stream);
  m.counts["uploaded bytes"] += static_cast<int64_t>(size);
  if (!note_if_pageable(m, from, size, stream)) {
    Machine::enqueue(stream, [=, &m] { std::memcpy(m.memory.on_device(to, size), from, size); });
    return;
  }
  const auto* bytes = static_cast<const uint8_t*>(from);
  Machine::enqueue(stream, [=, &m, staged = std::vector(bytes, bytes + size)] {
    std::memcpy(m.memory.on_device(to, size), staged.data(), size);
  });
}

void copy_to_host(Machine& m, void* to, CUdeviceptr from, size_t size, CUstream stream) {
  (void)m.memory.on_device(from, size);
  note_if_behind(m, stream);
  note_if_pageable(m, to, size, stream);
  Machine::enqueue(stream, [=, &m] { std::memcpy(to, m.memory.on_device(from, size), size); });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return enter(__func__,
               [&](Machine& m) { *address = allocate(m, Machine::current().device, size); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(__func__, [&](Machine& m) {
    // The real driver waits here, but does not promise to, so work that is left will fault.
    Machine::current();
    ++m.counts["waits"];
    m.memory.free(address, false);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return enter(__func__, [&](Machine& m) {
    Machine::current();
    require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "unknown flags");
    *pointer = std::bit_cast<void*>(allocate(m, Memory::kHost, size));
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return enter(__func__, [&](Machine& m) {
    m.wait_for(Machine::current());
    m.memory.free(reinterpret_cast<uint64_t>(pointer), true);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return enter(__func__, [&](Machine& m) { copy_to_device(m, to, from, size, stream); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter(__func__, [&](Machine& m) { copy_to_host(m, to, from, size, stream); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return enter(__func__, [&](Machine& m) {
    copy_to_device(m, to, from, size, nullptr);
    m.wait_for(Machine::stream(nullptr).end());
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return enter(__func__, [&](Machine& m) {
    copy_to_host(m, to, from, size, nullptr);
    m.wait_for(Machine::stream(nullptr).end());
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter(__func__, [&](Machine& m) {
    require(to + size <= from || from + size <= to, "the ranges overlap");
    Machine::enqueue(stream, [=, &m] {
      std::memcpy(m.memory.on_device(to, size), m.memory.on_device(from, size), size);
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return enter(__func__, [&](Machine& m) {
    Machine::enqueue(stream, [=, &m] { std::memset(m.memory.on_device(to, size), value, size); });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
