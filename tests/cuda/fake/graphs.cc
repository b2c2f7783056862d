// The fake driver's stream capture, graphs and user objects.
#include <algorithm>

#include "tests/cuda/fake/state.h"

namespace bfc::fake {
namespace {

CUresult NoSuchObject() { return Violation("the object was destroyed, or never made", CUDA_ERROR_INVALID_HANDLE); }

CUresult StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  const std::shared_ptr<Stream> stream = FindStream(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->legacy || stream->capture) return Violation("the stream cannot begin a capture");
  stream->capture =
      std::make_shared<Capture>(Capture{NewId(), ThisThread().id, mode, stream.get(), Now().graphs.Add({})});
  return CUDA_SUCCESS;
}

bool AllJoined(const Graph& graph, std::set<size_t> reached) {
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    if (!reached.contains(node)) return false;
    reached.insert(graph.nodes[node].after.begin(), graph.nodes[node].after.end());
  }
  return true;
}

CUresult StreamEndCapture(CUstream handle, CUgraph* graph) {
  const std::shared_ptr<Stream> origin = FindStream(handle);
  if (origin == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  const std::shared_ptr<Capture> capture = origin->capture;
  if (capture == nullptr || capture->origin != origin.get()) return Violation("no capture began on this stream");
  CUresult result = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS && !AllJoined(*Now().graphs.Find(capture->graph), origin->frontier)) {
    result = Violation("a forked stream was not joined", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  }
  capture->ended = true;
  for (const std::shared_ptr<Stream>& stream : Now().all_streams) {
    if (stream->capture != capture) continue;
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  *graph = result == CUDA_SUCCESS ? capture->graph : nullptr;
  if (result != CUDA_SUCCESS) Now().graphs.Remove(capture->graph);
  return result;
}

CUresult StreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                              const CUgraphNode** nodes, size_t* count) {
  if (nodes != nullptr || count != nullptr) return Violation("the fake does not report dependencies");
  const std::shared_ptr<Stream> stream = FindStream(handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->legacy && BlockingCapture(stream->context) != nullptr) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  const Capture* capture = stream->capture.get();
  const bool active = capture != nullptr && !capture->invalidated;
  *status = capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  if (active) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  // The rest is valid only for an active capture.
  if (id != nullptr) *id = active ? capture->id : NewId();
  if (graph != nullptr) *graph = active ? capture->graph : nullptr;
  return CUDA_SUCCESS;
}

CUresult StreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult UserObjectCreate(CUuserObject* handle, void* pointer, CUhostFn destroy, unsigned count, unsigned flags) {
  if (flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) return Violation("the one defined flag is required");
  if (count != 1) return Violation("the fake models one reference for the caller");
  ++Now().live_user_objects;
  *handle = Now().user_objects.Add(std::shared_ptr<void>(pointer, [destroy](void* last) {
    ThisThread().in_callback = true;
    destroy(last);
    ThisThread().in_callback = false;
    --Now().live_user_objects;
  }));
  return CUDA_SUCCESS;
}

CUresult UserObjectRelease(CUuserObject handle, unsigned count) {
  return count == 1 && Now().user_objects.Remove(handle) ? CUDA_SUCCESS : Violation("the caller has no such reference");
}

CUresult GraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count, unsigned flags) {
  Graph* graph = Now().graphs.Find(graph_handle);
  const std::shared_ptr<void>* object = Now().user_objects.Find(handle);
  if (graph == nullptr || object == nullptr) return NoSuchObject();
  graph->user_objects.push_back(*object);
  return flags == CU_GRAPH_USER_OBJECT_MOVE ? UserObjectRelease(handle, count) : CUDA_SUCCESS;
}

CUresult GraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  if (nodes != nullptr) return Violation("the fake only counts nodes");
  const Graph* graph = Now().graphs.Find(handle);
  if (graph == nullptr) return NoSuchObject();
  *count = graph->nodes.size();
  return CUDA_SUCCESS;
}

CUresult GraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle, unsigned long long /*flags*/) {
  const Graph* graph = Now().graphs.Find(handle);
  if (graph == nullptr) return NoSuchObject();
  *executable = Now().executables.Add(*graph);
  return CUDA_SUCCESS;
}

// Queues the nodes in a seeded order that their edges allow.
CUresult GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  const Graph* graph = Now().executables.Find(handle);
  if (graph == nullptr) return NoSuchObject();
  const std::shared_ptr<Stream> stream = FindStream(stream_handle);
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->capture) return Invalidate(*stream->capture, "the stream is being captured");
  for (std::set<size_t> queued; queued.size() < graph->nodes.size();) {
    std::vector<size_t> ready;
    for (size_t node = 0; node < graph->nodes.size(); ++node) {
      const std::set<size_t>& after = graph->nodes[node].after;
      if (!queued.contains(node) && std::includes(queued.begin(), queued.end(), after.begin(), after.end())) {
        ready.push_back(node);
      }
    }
    const size_t next = ready[Now().random() % ready.size()];
    if (const CUresult result = Submit(stream, graph->nodes[next].kernel)) return result;
    queued.insert(next);
  }
  // A launch keeps the user objects until it has run.
  return Submit(stream, {[held = graph->user_objects] {}});
}

CUresult GraphDestroy(CUgraph handle) { return Now().graphs.Remove(handle) ? CUDA_SUCCESS : NoSuchObject(); }
CUresult GraphExecDestroy(CUgraphExec handle) {
  return Now().executables.Remove(handle) ? CUDA_SUCCESS : NoSuchObject();
}

}  // namespace

CUresult Invalidate(Capture& capture, const std::string& rule, CUresult error) {
  capture.invalidated = true;
  return Violation(rule, error);
}

CUresult CheckUnsafeCall() {
  const Thread& thread = ThisThread();
  if (thread.mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (const std::shared_ptr<Stream>& stream : Now().all_streams) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread.mode == capture->mode;
    if (capture->thread == thread.id || both_global) return Invalidate(*capture, "unsafe during a capture");
  }
  return CUDA_SUCCESS;
}

Capture* BlockingCapture(const Context* context) {
  for (const std::shared_ptr<Stream>& stream : Now().all_streams) {
    if (stream->capture && stream->blocking && stream->context == context) return stream->capture.get();
  }
  return nullptr;
}

void RegisterGraphs() {
  BFC_FAKE_FUNCTION(StreamBeginCapture, 10010, kInContext)
  BFC_FAKE_FUNCTION(StreamEndCapture, 10000, kInContext)
  BFC_FAKE_FUNCTION(StreamGetCaptureInfo, 11030, kInContext)
  BFC_FAKE_FUNCTION(StreamIsCapturing, 10000, kInContext)
  BFC_FAKE_FUNCTION(UserObjectCreate, 11030, kInContext)
  BFC_FAKE_FUNCTION(UserObjectRelease, 11030, kInContext)
  BFC_FAKE_FUNCTION(GraphRetainUserObject, 11030, kInContext)
  BFC_FAKE_FUNCTION(GraphGetNodes, 10000, kInContext)
  BFC_FAKE_FUNCTION(GraphInstantiateWithFlags, 11040, kInContext)
  BFC_FAKE_FUNCTION(GraphLaunch, 10000, kInContext)
  BFC_FAKE_FUNCTION(GraphDestroy, 10000, kInContext)
  BFC_FAKE_FUNCTION(GraphExecDestroy, 10000, kInContext)
}

}  // namespace bfc::fake
