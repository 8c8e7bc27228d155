// The driver API for capturing a stream in a graph, and launching that.
#include <algorithm>

#include "tests/cuda_stand_in/machine.h"

using namespace stand_in;

struct CUgraphExec_st {
  CUgraph_st graph;
};

struct CUuserObject_st {
  void* pointer;
  CUhostFn destroy;
};

namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

Capture& capture_of(CUstream stream) {
  const std::shared_ptr<Capture>& capture = Machine::stream(stream).capture;
  require(capture != nullptr, "the stream is not being captured");
  return *capture;
}

CUgraphNode last_node(CUgraph graph) { return reinterpret_cast<CUgraphNode>(&graph->nodes.back()); }

}  // namespace

// cuda.h calls these "potentially unsafe", at cuThreadExchangeStreamCaptureMode.
void Machine::check_captures(std::string_view function) const {
  static constexpr std::array<std::string_view, 10> kUnsafe{
      "cuMemAlloc_v2",    "cuMemFree_v2",       "cuMemHostAlloc", "cuMemFreeHost",
      "cuMemcpyHtoD_v2",  "cuMemcpyDtoH_v2",    "cuEventQuery",   "cuEventSynchronize",
      "cuModuleLoadData", "cuStreamSynchronize"};
  if (captures.empty() || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  if (std::ranges::count(kUnsafe, function) == 0) return;
  for (const Capture* capture : captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    require(!forbids, "this is not permitted while a stream is being captured");
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, [&](Machine&) { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return enter(__func__, [&](Machine& m) {
    Stream& stream = Machine::stream(handle);
    require(stream.kind != Stream::Kind::kDefault, "the default stream cannot be captured");
    require(stream.capture == nullptr, "the stream is being captured already");
    const auto id = static_cast<uint64_t>(++m.counts["captures"]);
    stream.capture =
        std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id(), id});
    m.captures.push_back(stream.capture.get());
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return enter(__func__, [&](Machine& m) {
    Capture& capture = capture_of(stream);
    *graph = capture.graph.release();
    std::erase(m.captures, &capture);
    Machine::stream(stream).capture = nullptr;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return enter(__func__, [&](Machine&) {
    const bool active =
        stream != CU_STREAM_PER_THREAD && Machine::stream(stream).capture != nullptr;
    *status = active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return enter(__func__, [&](Machine&) {
    require(flags == 0, "unknown flags");
    *executable = new CUgraphExec_st{*graph};
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enter(__func__, [&](Machine&) {
    for (const auto& node : executable->graph.nodes) node(stream);
    Machine::enqueue(stream, [kept = executable->graph.user_objects] {});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, [&](Machine&) { delete graph; });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, [&](Machine&) { delete executable; });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                                   size_t count, CUevent event) {
  return enter(__func__, [&](Machine& m) {
    require(graph->nodes.empty() ? count == 0 : count == 1 && *after == last_node(graph),
            "the stand-in takes a node only at the end of the chain");
    m.event(event);
    graph->nodes.emplace_back([&m, event](CUstream launch) { m.record(event, launch); });
    *node = last_node(graph);
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy,
                            unsigned references, unsigned flags) {
  return enter(__func__, [&](Machine&) {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "that flag is required");
    require(references == 1, "the stand-in takes one reference");
    *object = new CUuserObject_st{pointer, destroy};
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references,
                                 unsigned flags) {
  return enter(__func__, [&](Machine&) {
    require(references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, "the stand-in only moves one");
    graph->user_objects.emplace_back(object->pointer, object->destroy);
    delete object;
  });
}

// Drivers keep these forms for programs of CUDA 11.3 to 12, and cuda.h hides them from newer ones.
#undef cuStreamUpdateCaptureDependencies
#pragma GCC visibility push(default)
extern "C" {

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** last, size_t* count) {
  return enter(__func__, [&](Machine&) {
    Capture& capture = capture_of(stream);
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *id = capture.id;
    *graph = capture.graph.get();
    *count = capture.graph->nodes.empty() ? 0 : 1;
    if (*count > 0) capture.last = last_node(*graph);
    *last = &capture.last;
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, size_t count,
                                           unsigned flags) {
  return enter(__func__, [&](Machine&) {
    require(flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && count == 1 &&
                *nodes == last_node(capture_of(stream).graph.get()),
            "the stand-in goes on only from the end of the chain");
  });
}
}
#pragma GCC visibility pop

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
