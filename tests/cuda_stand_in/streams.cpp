#include "tests/cuda_stand_in/streams.h"

namespace stand_in {

bool Mark::reached() const { return stream == nullptr || stream->done_ >= position; }

void Mark::reach() const {
  while (!reached()) {
    stream->queue_.front()();
    stream->queue_.pop_front();
    ++stream->done_;
  }
}

Streams::Streams(int device) : device_(device) { create(Stream::Kind::kDefault); }

Stream& Streams::create(Stream::Kind kind) {
  return *streams_.emplace_back(std::make_shared<Stream>(device_, kind));
}

Stream* Streams::find(const void* handle) const {
  for (const auto& stream : streams_) {
    if (stream.get() == handle && !stream->destroyed) return stream.get();
  }
  return nullptr;
}

void Streams::enqueue(Stream& stream, std::function<void()> work) {
  using enum Stream::Kind;
  for (const auto& other : streams_) {
    const bool waits =
        stream.kind != other->kind && stream.kind != kNonBlocking && other->kind != kNonBlocking;
    if (waits && !other->end().reached()) stream.push([mark = other->end()] { mark.reach(); });
  }
  stream.push(std::move(work));
}

void Streams::finish() {
  for (const auto& stream : streams_) stream->end().reach();
}

}  // namespace stand_in
