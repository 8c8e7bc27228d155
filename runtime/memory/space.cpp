#include "runtime/memory/space.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "runtime/pace.h"

namespace optim {
namespace {

// Little enough for the stack, and for a sliced step to stop soon.
constexpr int64_t kHopBytes = int64_t{128} << 10;

template <typename Body>
void in_hops(int64_t bytes, const Body& body) {
  for (int64_t done = 0; done < bytes; done += kHopBytes) {
    Pace::checkpoint();
    body(done, static_cast<size_t>(std::min(kHopBytes, bytes - done)));
  }
}

// Not inlined, so that only its own callers need the stack.
[[gnu::noinline]] void through_host(const Address& from, const Address& to, int64_t bytes,
                                    Lane lane) {
  std::array<std::byte, kHopBytes> hop;
  in_hops(bytes, [&](int64_t done, size_t count) {
    from.place.space->read(from + done, {hop.data(), count}, lane);
    to.place.space->write({hop.data(), count}, to + done, lane);
  });
}

}  // namespace

void transfer(const Address& from, const Address& to, int64_t bytes, Lane lane) {
  Space* const source = from.place.space;
  Space* const target = to.place.space;
  if (bytes == 0) return;
  if (bytes > kHopBytes && lane == Lane::kCall && Pace::of_this_thread() != nullptr) {
    in_hops(bytes, [&](int64_t done, size_t count) {
      transfer(from + done, to + done, static_cast<int64_t>(count));
    });
  } else if (source == nullptr && target == nullptr) {
    std::memcpy(to.data, from.data, bytes);
  } else if (source == nullptr) {
    target->write({from.data, static_cast<size_t>(bytes)}, to, lane);
  } else if (target == nullptr) {
    source->read(from, {to.data, static_cast<size_t>(bytes)}, lane);
  } else if (source == target && lane == Lane::kCall) {
    source->copy(from, to, bytes);
  } else if (is_on_disk(from.place) || is_on_disk(to.place)) {
    (is_on_disk(from.place) ? target : source)->relay(from, to, bytes, lane);
  } else {
    through_host(from, to, bytes, lane);
  }
}

void zero(const Address& at, int64_t bytes) {
  if (at.place.space != nullptr) return at.place.space->zero(at, bytes);
  in_hops(bytes, [&](int64_t done, size_t count) { std::memset(at.data + done, 0, count); });
}

void Space::relay(const Address& from, const Address& to, int64_t bytes, Lane lane) {
  through_host(from, to, bytes, lane);
}

void Space::copy(const Address& from, const Address& to, int64_t bytes) {
  through_host(from, to, bytes, Lane::kCall);
}

void Space::zero(const Address& at, int64_t bytes) {
  const std::vector<std::byte> zeros(std::min(bytes, kHopBytes));
  in_hops(bytes, [&](int64_t done, size_t count) {
    write(std::span(zeros).first(count), at + done, Lane::kCall);
  });
}

}  // namespace optim
