// XXH3 of 64 bits, with the most significant byte first.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

namespace optim::checkpoint {

using Digest = std::array<unsigned char, 8>;

class Checksum {
 public:
  Checksum();
  ~Checksum();
  Checksum(const Checksum&) = delete;
  Checksum& operator=(const Checksum&) = delete;

  void add(std::span<const std::byte> bytes);
  // Of the bytes added since the last call.
  Digest finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace optim::checkpoint
