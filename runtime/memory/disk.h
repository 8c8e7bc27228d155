// Offloaded state in one nameless file.
#pragma once

#include <string>

#include "runtime/fork.h"
#include "runtime/memory/pool.h"
#include "runtime/platform/scratch_file.h"

namespace optim {

// The disk's blocks are taken as memory is allocated, so a full disk is found then and not in the
// middle of a step. Offsets are reused, since a file system limits the length of a file, holes and
// all.
class Disk final : public Space, public Pool {
 public:
  // An empty `folder` is the system's temporary one.
  Disk(Spaces& owner, std::string_view folder);
  static std::string path_of(std::string_view folder);

  void read(const Address& from, std::span<std::byte> to, Lane) override;
  void write(std::span<const std::byte> from, const Address& to, Lane) override;

  Address allocate(int64_t bytes) override;
  void release(const Address& address, int64_t bytes) noexcept override;
  [[nodiscard]] bool gives_zeros() const override { return gives_zeros_; }

  [[nodiscard]] const std::string& folder() const { return folder_; }
  // As on a tmpfs: it is then no disk at all, and saves none of the host's memory.
  [[nodiscard]] bool is_in_memory() const { return in_memory_; }
  [[nodiscard]] bool empty() const { return free_.is_unused(); }
  // A forked child shares the file with its parent, who goes on changing it.
  void check_own() const;

 private:
  template <typename Body>
  auto explained(const char* action, const Body& body) const;

  std::string folder_, path_;
  platform::ScratchFile file_;
  bool in_memory_;
  int64_t generation_ = generation();
  FreeList free_{INT64_MAX};
  bool gives_zeros_ = true;  // Until the file system keeps something that was released.
};

}  // namespace optim
