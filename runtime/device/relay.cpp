#include "runtime/device/relay.h"

#include <algorithm>

namespace optim {

Relay::~Relay() {
  for (Event event : crossed_) {
    if (event != nullptr) device_.destroy_event(event);
  }
}

std::span<std::byte> Relay::piece(int64_t offset, int64_t bytes) const {
  return {memory_.address().data + offset % (2 * kPiece),
          static_cast<size_t>(std::min(kPiece, bytes - offset))};
}

void Relay::upload(Stream stream, const Address& from, const Address& to, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kPiece) {
    if (offset >= 2 * kPiece) device_.wait(crossed(offset));
    from.place.space->read(from + offset, piece(offset, bytes), Lane::kCall);
    device_.upload(stream, piece(offset, bytes), to + offset);
    device_.mark(stream, crossed(offset));
  }
}

void Relay::download(Stream stream, const Address& from, const Address& to, int64_t bytes) {
  const auto start = [&](int64_t offset) {
    device_.download(stream, from + offset, piece(offset, bytes));
    device_.mark(stream, crossed(offset));
  };
  start(0);
  for (int64_t offset = 0; offset < bytes; offset += kPiece) {
    if (offset + kPiece < bytes) start(offset + kPiece);
    device_.wait(crossed(offset));
    to.place.space->write(piece(offset, bytes), to + offset, Lane::kCall);
  }
}

void Relay::carry(Stream stream, const Address& from, const Address& to, int64_t bytes) {
  try {
    is_on_disk(from.place) ? upload(stream, from, to, bytes) : download(stream, from, to, bytes);
  } catch (...) {
    device_.finish(stream);
    throw;
  }
  device_.finish(stream);
}

}  // namespace optim
