#pragma once

#include "runtime/checkpoint/checksum.h"
#include "runtime/checkpoint/header.h"
#include "runtime/platform/file.h"
#include "runtime/platform/memory.h"

namespace optim::checkpoint {

// Streams tensors out of a checkpoint, a chunk at a time.
class Reader {
 public:
  // Checks the file's size and its header, and reads no tensor.
  Reader(const char* path, int64_t max_header_bytes);

  [[nodiscard]] const Metadata& metadata() const { return header_.metadata; }
  [[nodiscard]] std::span<const Entry> entries() const { return header_.entries; }

  // Checks one of entries() against its checksum. Its bytes go to `keep`, if that is present.
  void verify(const Entry& entry, const Tensor& keep);

  // Converts an entry whose bytes are in `format` to the format and strides of `out`.
  void read(const Entry& entry, Format format, const Tensor& out);

  void check_unchanged() const { file_.check_unchanged(); }

 private:
  std::string read_header_text(int64_t max_bytes);
  void check_size() const;
  void read_digests();
  void read_bytes(const Entry& entry, int64_t offset, int64_t bytes, std::byte* out) const;

  platform::InputFile file_;
  Checksum checksum_;
  int64_t data_start_ = 0;
  Header header_;
  std::vector<Digest> digests_;
  platform::Memory stored_ = platform::allocate(kChunkBytes);
  platform::Memory converted_ = platform::allocate(kChunkBytes);
};

}  // namespace optim::checkpoint
