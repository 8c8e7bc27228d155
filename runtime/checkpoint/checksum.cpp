#include "runtime/checkpoint/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace optim::checkpoint {

struct Checksum::State : XXH3_state_t {};

Checksum::Checksum() : state_(std::make_unique<State>()) { XXH3_64bits_reset(state_.get()); }

Checksum::~Checksum() = default;

void Checksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

Digest Checksum::finish() {
  XXH64_canonical_t canonical;
  XXH64_canonicalFromHash(&canonical, XXH3_64bits_digest(state_.get()));
  XXH3_64bits_reset(state_.get());
  return std::to_array(canonical.digest);
}

}  // namespace optim::checkpoint
