// Streams that do nothing until somebody waits for them, so that a missing wait shows.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace stand_in {

class Stream;
struct Capture;

// The point in a stream where all work queued so far is done. That of no stream is always reached.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  [[nodiscard]] bool reached() const;
  // Does the work before it, and of other streams' work only what that waits for.
  void reach() const;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // The default stream and the blocking ones wait for each other.
  enum class Kind { kDefault, kBlocking, kNonBlocking };

  Stream(int device, Kind kind) : device(device), kind(kind) {}

  void push(std::function<void()> work) { queue_.push_back(std::move(work)); }
  [[nodiscard]] Mark end() { return {shared_from_this(), done_ + queue_.size()}; }

  const int device;
  const Kind kind;
  bool destroyed = false;
  std::shared_ptr<Capture> capture;  // While its work goes into a graph.

 private:
  friend Mark;

  std::deque<std::function<void()>> queue_;
  uint64_t done_ = 0;
};

// All the streams of one context.
class Streams {
 public:
  explicit Streams(int device);

  Stream& create(Stream::Kind kind);
  [[nodiscard]] Stream& default_stream() const { return *streams_.front(); }
  // Null unless the handle is a live stream of this context.
  [[nodiscard]] Stream* find(const void* handle) const;

  void enqueue(Stream& stream, std::function<void()> work);
  void finish();

 private:
  int device_;
  std::vector<std::shared_ptr<Stream>> streams_;
};

}  // namespace stand_in
