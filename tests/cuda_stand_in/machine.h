// The state of the stand-in, and the frame round each of its entry points.
#pragma once

// NVIDIA's own header fixes each function's signature, and renames it to its current version.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <array>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/misuse.h"
#include "tests/cuda_stand_in/ptx/kernel.h"
#include "tests/cuda_stand_in/streams.h"

// A device's primary context. The stand-in can make no other.
struct CUctx_st {
  explicit CUctx_st(int device) : device(device), streams(device) {}

  int device;
  bool retained = false;
  stand_in::Streams streams;
  std::list<stand_in::ptx::Kernel> modules;
};

struct CUevent_st {
  int device;
  stand_in::Mark mark;
  int queries = 0;
  std::weak_ptr<stand_in::Capture> capture = {};  // That it was last recorded in.
};

// A chain, since the stand-in captures one stream at a time.
struct CUgraph_st {
  std::list<std::function<void(CUstream)>> nodes;  // Each queues its work on a stream.
  std::vector<std::shared_ptr<void>> user_objects;
};

namespace stand_in {

// Thrown for an error that a correct program may meet.
struct Failure : std::exception {
  explicit Failure(CUresult result) : result(result) {}
  CUresult result;
};

struct Capture {
  Stream* stream;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  uint64_t id;
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();
  CUgraphNode last = nullptr;
};

struct Machine {
  struct Fault {
    int64_t at_call;
    CUresult result;
  };

  // This thread's stack of contexts.
  static std::vector<CUcontext>& stack();
  static CUctx_st& current();
  CUctx_st& context_of(CUdevice device);
  // A stream of the current context, or its default one.
  static Stream& stream(CUstream handle);
  static void enqueue(CUstream handle, std::function<void()> work);
  CUevent_st& event(CUevent handle);
  void record(CUevent handle, CUstream stream);

  // That no capture forbids this thread to call `function`.
  void check_captures(std::string_view function) const;

  // Holds up the host until `mark`.
  void wait_for(const Mark& mark);
  // The same for all work in a context.
  void wait_for(CUctx_st& context);

  std::mutex mutex;
  bool initialised = false;
  std::array<CUctx_st, 2> contexts{CUctx_st(0), CUctx_st(1)};
  Memory memory;
  std::map<CUevent, std::unique_ptr<CUevent_st>> events;
  std::vector<Capture*> captures;
  std::map<std::string, int64_t> counts;
  std::map<std::string, Fault> faults;
  std::vector<const ptx::Kernel*> launched;  // Each once.
};

Machine& machine();

// Runs the body of the entry point `name`. A misuse ends the process, since the caller might
// ignore a status.
CUresult enter(const char* name, const std::function<void(Machine&)>& body);

}  // namespace stand_in
