#include "tests/cuda_stand_in/machine.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace stand_in {

std::vector<CUcontext>& Machine::stack() {
  thread_local std::vector<CUcontext> contexts;
  return contexts;
}

CUctx_st& Machine::current() {
  require(!stack().empty(), "no context is current");
  return *stack().back();
}

CUctx_st& Machine::context_of(CUdevice device) {
  if (device < 0 || device >= std::ssize(contexts)) throw Failure(CUDA_ERROR_INVALID_DEVICE);
  return contexts[device];
}

Stream& Machine::stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return current().streams.default_stream();
  Stream* found = current().streams.find(handle);
  require(found != nullptr, "the stream is not a live one of the current context");
  return *found;
}

void Machine::enqueue(CUstream handle, std::function<void()> work) {
  Stream& target = stream(handle);
  if (target.capture != nullptr) {
    target.capture->graph->nodes.emplace_back([work](CUstream launch) { enqueue(launch, work); });
    return;
  }
  for (const Capture* capture : machine().captures) {
    require(target.kind != Stream::Kind::kDefault || capture->stream->device != target.device ||
                capture->stream->kind == Stream::Kind::kNonBlocking,
            "the default stream would wait for one that is being captured");
  }
  current().streams.enqueue(target, std::move(work));
}

CUevent_st& Machine::event(CUevent handle) {
  require(events.contains(handle), "the event is not a live one");
  return *handle;
}

void Machine::record(CUevent handle, CUstream stream_handle) {
  CUevent_st& recorded = event(handle);
  Stream& target = stream(stream_handle);
  require(recorded.device == target.device, "the event is of another context");
  enqueue(stream_handle, [] {});
  recorded = {recorded.device, target.end(), 0, target.capture};
}

void Machine::wait_for(const Mark& mark) {
  if (!mark.reached()) ++counts["waits"];
  mark.reach();
}

void Machine::wait_for(CUctx_st& context) {
  ++counts["waits"];
  context.streams.finish();
}

// Never destroyed, since the library may call in as the process ends.
Machine& machine() {
  static auto* const instance = new Machine();
  return *instance;
}

CUresult enter(const char* name, const std::function<void(Machine&)>& body) {
  Machine& m = machine();
  const std::scoped_lock lock(m.mutex);
  try {
    require(m.initialised || name == std::string_view("cuInit"), "cuInit was not called first");
    m.check_captures(name);
    ++m.counts["calls"];
    const int64_t call = m.counts[name]++;
    const auto fault = m.faults.find(name);
    if (fault != m.faults.end() && call >= fault->second.at_call) return fault->second.result;
    body(m);
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.result;
  } catch (const std::exception& fault) {
    std::fprintf(stderr, "CUDA stand-in: %s: %s\n", name, fault.what());
    std::abort();
  }
}

}  // namespace stand_in

// What tests may ask of the stand-in.
#pragma GCC visibility push(default)
extern "C" {

// The calls so far to a function such as "cuMemAlloc_v2". Or one of
//   "calls"                          to any function,
//   "waits"                          the times that the host was held up for a device,
//   "pageable copies"                those from or to host memory that is not pinned,
//   "copies behind other work"       those to or from the host that found their stream busy,
//   "uploaded bytes"                 from the host to a device,
//   "kernels queued", "kernels run"  by successful launches outside graphs, and by waits,
//   "pinned bytes", "device bytes"   in use now, with the rest of their pages,
//   "peak device bytes"              since that was last asked.
int64_t standInCount(const char* what) {
  stand_in::Machine& m = stand_in::machine();
  const std::scoped_lock lock(m.mutex);
  const std::string_view name = what;
  if (name == "pinned bytes") return m.memory.pinned_bytes;
  if (name == "device bytes") return m.memory.device_bytes;
  if (name != "peak device bytes") return m.counts[what];
  return std::exchange(m.memory.peak_device_bytes, m.memory.device_bytes);
}

// The text of a kernel that has been launched since it was last given, or null.
const char* standInLaunched() {
  stand_in::Machine& m = stand_in::machine();
  const std::scoped_lock lock(m.mutex);
  if (m.launched.empty()) return nullptr;
  const char* text = m.launched.front()->text().c_str();
  m.launched.erase(m.launched.begin());
  return text;
}

// Lets `successes` more calls to a function pass, and makes the rest give `result` and do nothing.
// CUDA_SUCCESS calls that off.
void standInFail(const char* function, int64_t successes, CUresult result) {
  stand_in::Machine& m = stand_in::machine();
  const std::scoped_lock lock(m.mutex);
  m.faults[function] = {m.counts[function] + successes, result};
  if (result == CUDA_SUCCESS) m.faults.erase(function);
}
}
#pragma GCC visibility pop
