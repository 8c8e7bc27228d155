#include "tests/cuda_stand_in/ptx/warp.h"

#include "tests/cuda_stand_in/misuse.h"

namespace stand_in::ptx {

SharedMemory::SharedMemory(uint64_t size) : cells_(size) {}

std::span<SharedMemory::Cell> SharedMemory::cells(uint64_t address, uint64_t size) {
  if (address > cells_.size() || size > cells_.size() - address) {
    misuse("address ", address, " is outside ", cells_.size(), " bytes of shared memory");
  }
  return std::span(cells_).subspan(address, size);
}

void SharedMemory::load(int thread, uint64_t address, std::span<uint8_t> bytes) {
  auto byte = bytes.begin();
  for (Cell& cell : cells(address, bytes.size())) {
    require(cell.writer == kNobody || cell.writer == thread, "a read races in shared memory");
    cell.reader = cell.reader == kNobody || cell.reader == thread ? thread : kSeveral;
    *byte++ = cell.value;
  }
}

void SharedMemory::store(int thread, uint64_t address, std::span<const uint8_t> bytes) {
  auto byte = bytes.begin();
  for (Cell& cell : cells(address, bytes.size())) {
    require((cell.reader == kNobody || cell.reader == thread) &&
                (cell.writer == kNobody || cell.writer == thread),
            "a write races in shared memory");
    cell.writer = thread;
    cell.value = *byte++;
  }
}

void SharedMemory::barrier() {
  for (Cell& cell : cells_) cell.reader = cell.writer = kNobody;
}

}  // namespace stand_in::ptx
