// Which slots go into a checkpoint, and how they come back.
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/offload/placement.h"

namespace optim::checkpoint {

bool is_saved(const Param& param, const Slot& slot, const SlotSpec& spec);
std::vector<NamedTensor> slots_to_save(const Store& store, const Window::Contents& window);

// More than the header of any checkpoint of these parameters takes.
int64_t header_allowance(const Store& store, size_t groups);

// Loads slots in two passes, so that a refusal changes nothing and no state is held twice.
class SlotLoader {
 public:
  // The first pass verifies every tensor, and keeps those that have no memory to go to.
  SlotLoader(Reader& reader, Store& store, Placement& placement,
             std::span<const SavedParam* const> saved, const Window::Contents& window);

  // The second overwrites the rest where they are. It fails only if the file does.
  void commit(std::span<const Group> groups);

 private:
  // What becomes of one slot.
  struct Transfer {
    const Entry* entry = nullptr;  // Null if the slot starts afresh.
    Format format = Format::kNone;
    Slot kept;  // Counts, and library-owned slots that cannot be overwritten.
  };

  void find_entries();
  void verify(const Param& param, size_t slot, Transfer& transfer);
  void commit(Param& param, size_t slot, Transfer& transfer, const Group& options);
  std::span<Transfer> transfers_of(size_t param);

  Reader& reader_;
  Store& store_;
  Placement& placement_;
  std::vector<Transfer> transfers_;
};

}  // namespace optim::checkpoint
