// The records that kernels read. They stay on the device, and the host keeps a copy, so that it
// sends only what has changed.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/memory/pool.h"

namespace optim {

// Each has a table of its own, which so differs little from one step to the next.
enum class Pass : uint8_t { kOther, kFirst, kSecond, kLedger, kCount };

template <typename Record>
constexpr int64_t bytes_of(int64_t count) {
  return count * static_cast<int64_t>(sizeof(Record));
}

class Table {
 public:
  // Within what Queue::reserve() was told.
  template <typename Record>
  void put(int64_t offset, const Record& record) {
    std::byte* const held = &bytes_[offset];
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it is the bits that are sent.
    if (std::memcmp(held, &record, sizeof(record)) == 0) return;
    std::memcpy(held, &record, sizeof(record));
    note_change(offset, offset + bytes_of<Record>(1));
  }

  [[nodiscard]] const Address& address() const { return memory_.address(); }

 private:
  friend class Queue;

  void note_change(int64_t begin, int64_t end) {
    changes_begin_ = std::min(changes_begin_, begin);
    changes_end_ = std::max(changes_end_, end);
  }

  Allocation memory_;
  std::vector<std::byte> bytes_;
  int64_t changes_begin_ = INT64_MAX, changes_end_ = 0;
  bool recorded_ = false;  // Whether the present call has given it to a graph.
};

}  // namespace optim
