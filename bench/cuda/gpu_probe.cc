// Asks a driver what its documentation leaves open, and prints the answers. A part fails only if it
// cannot finish, or if an answer is not the one that bfc relies on.
//
// Each part is a run of its own, because some break rules on purpose and may take the process down.
#include <chrono>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "cuda/capture.h"
#include "cuda/page_properties.h"
#include "tests/cuda/gpu.h"
#include "tests/cuda/misuse.h"

namespace bfc::gpu {
namespace {

using Clock = std::chrono::steady_clock;
using Action = std::function<CUresult()>;

void Say(const std::string& question, const std::string& answer) {
  std::printf("  %-52s %s\n", question.c_str(), answer.c_str());
  std::fflush(stdout);
}

std::string YesNo(bool yes) { return yes ? "yes" : "no"; }

int broken_assumptions = 0;

// Records that the driver gave an answer that bfc cannot work with. The part goes on with its other questions,
// and then fails.
std::string Broken(const std::string& answer) {
  ++broken_assumptions;
  return answer + "  <- BREAKS AN ASSUMPTION";
}

void Rely(const std::string& question, bool yes) { Say(question, yes ? "yes" : Broken("no")); }

std::string Name(const Gpu& gpu, CUresult result) {
  if (result == CUDA_SUCCESS) return "succeeds";
  const char* name = nullptr;
  gpu.api().cuInit.get_error_name(result, &name);
  return "error " + std::to_string(result) + " " + (name != nullptr ? name : "");
}

// The mean time of `count` calls.
std::string Cost(size_t count, const std::function<absl::Status(size_t)>& call) {
  const Clock::time_point start = Clock::now();
  for (size_t i = 0; i < count; ++i) Must(call(i));
  return std::to_string(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / count) + " us";
}

void Errors(Gpu& gpu) {
  for (const Misuse& misuse : MemoryMisuses()) {
    Scene scene(gpu);
    Say(misuse.what, Name(gpu, misuse.commit(scene)));
  }
  Scene scene(gpu);
  Say("reserve 2^62 bytes", Name(gpu, gpu.Try(gpu.api().cuMemAddressReserve, &scene.out, size_t{1} << 62, 0, 0, 0)));
  Say("create 2^44 bytes",
      Name(gpu, gpu.Try(gpu.api().cuMemCreate, &scene.out, size_t{1} << 44, &scene.properties, 0)));
}

// Takes one page through every step, and names the first that fails.
absl::Status UsePage(const Gpu& gpu, const CUmemAllocationProp& properties, uint64_t bytes) {
  const Api& api = gpu.api();
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  absl::Status status = api.cuMemAddressReserve(&address, bytes, bytes, 0, 0);
  if (status.ok()) status = api.cuMemCreate(&handle, bytes, &properties, 0);
  if (status.ok()) status = api.cuMemMap(address, bytes, 0, handle, 0);
  if (status.ok()) status = api.cuMemSetAccess(address, bytes, &access, 1);
  if (!status.ok() || properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE) return status;
  return gpu.Export(reinterpret_cast<void*>(address)).status();
}

void Handles(Gpu& gpu) {
  const auto describe = [](const CUmemAllocationProp& properties) {
    return std::string(properties.allocFlags.gpuDirectRDMACapable != 0 ? "RDMA" : "no RDMA") +
           (properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE ? ", exportable" : ", not exportable");
  };
  const cuda::PageProperties list = Must(cuda::ListPageProperties(gpu.device()));
  Say("minimum granularity", std::to_string(list.minimum_granularity));
  Say("recommended granularity", std::to_string(list.recommended_granularity));
  for (const CUmemAllocationProp& properties : list.candidates) {
    const absl::Status status = UsePage(gpu, properties, list.recommended_granularity);
    Say("a page: " + describe(properties), status.ok() ? "works" : std::string(status.message()));
  }
  Say("a pool's pages", describe(AcceptedPageProperties(gpu)));
}

// The kernel touches no memory, so the answer cannot be a fault.
void Waits(Gpu& gpu) {
  const Api& api = gpu.api();
  Scene s(gpu);
  CUstream stream = gpu.NewStream();
  gpu.Call(api.cuMemAlloc, &s.out, s.page);
  const std::pair<const char*, Action> calls[] = {
      {"cuMemSetAccess", [&] { return gpu.Try(api.cuMemSetAccess, s.base, 2 * s.page, &s.access, 1); }},
      {"cuMemMap", [&] { return gpu.Try(api.cuMemMap, s.vacant, s.page, 0, s.single, 0); }},
      {"cuMemUnmap", [&] { return gpu.Try(api.cuMemUnmap, s.base, 2 * s.page); }},
      {"cuMemRelease", [&] { return gpu.Try(api.cuMemRelease, s.pair); }},
      {"cuMemFree", [&] { return gpu.Try(api.cuMemFree, s.out); }},
  };
  for (const auto& [name, call] : calls) {
    gpu.Delay(stream, std::chrono::milliseconds(300));
    const CUresult result = call();
    const bool waited = gpu.Try(api.cuStreamQuery, stream) == CUDA_SUCCESS;
    Say(std::string(name) + " waits for a running kernel", result == CUDA_SUCCESS ? YesNo(waited) : Name(gpu, result));
    gpu.Finish();
  }
}

void PageCosts(Gpu& gpu) {
  const Api& api = gpu.api();
  const Scene s(gpu);
  constexpr size_t kTotal = size_t{1} << 30;
  CUdeviceptr base = 0;
  Must(api.cuMemAddressReserve(&base, kTotal, 0, 0, 0));
  for (size_t size = s.page; size <= kTotal / 2; size *= 2) {
    std::vector<CUmemGenericAllocationHandle> handles(kTotal / size);
    const size_t count = handles.size();
    const std::string of = " (" + std::to_string(size >> 20) + " MiB handles)";
    const auto map = [&](size_t i) { return api.cuMemMap(base + i * size, size, 0, handles[i], 0); };
    Say("create one" + of, Cost(count, [&](size_t i) { return api.cuMemCreate(&handles[i], size, &s.properties, 0); }));
    Say("map one" + of, Cost(count, map));
    Say("set access on one" + of,
        Cost(count, [&](size_t i) { return api.cuMemSetAccess(base + i * size, size, &s.access, 1); }));
    Say("unmap one" + of, Cost(count, [&](size_t i) { return api.cuMemUnmap(base + i * size, size); }));
    Say("map one again" + of, Cost(count, map));
    Say("set access on 1 GiB" + of, Cost(1, [&](size_t) { return api.cuMemSetAccess(base, kTotal, &s.access, 1); }));
    Say("unmap 1 GiB" + of, Cost(1, [&](size_t) { return api.cuMemUnmap(base, kTotal); }));
    Say("release one" + of, Cost(count, [&](size_t i) { return api.cuMemRelease(handles[i]); }));
  }
}

void StreamCosts(Gpu& gpu) {
  constexpr size_t kCount = 10000;
  const Api& api = gpu.api();
  CUstream stream = gpu.NewStream();
  CUevent event = nullptr;
  Must(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CUstreamCaptureStatus status{};
  CUcontext context = nullptr;
  unsigned long long id = 0;
  size_t free = 0;
  size_t total = 0;
  Say("cuStreamIsCapturing", Cost(kCount, [&](size_t) { return api.cuStreamIsCapturing(stream, &status); }));
  Say("cuStreamGetCaptureInfo", Cost(kCount, [&](size_t) {
        return api.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, nullptr, nullptr);
      }));
  Say("cuStreamGetId", Cost(kCount, [&](size_t) { return api.cuStreamGetId(stream, &id); }));
  Say("cuStreamGetCtx", Cost(kCount, [&](size_t) { return api.cuStreamGetCtx(stream, &context); }));
  Say("cuCtxGetCurrent", Cost(kCount, [&](size_t) { return api.cuCtxGetCurrent(&context); }));
  Say("cuEventRecord", Cost(kCount, [&](size_t) { return api.cuEventRecord(event, stream); }));
  gpu.Finish();
  Say("cuEventQuery", Cost(kCount, [&](size_t) { return api.cuEventQuery(event); }));
  Say("cuMemGetInfo", Cost(100, [&](size_t) { return api.cuMemGetInfo(&free, &total); }));
}

// Whether bfc counts on this call working while a capture is open.
bool ReliesOn(const std::string& call, bool relaxed) {
  return relaxed ? call != "cuStreamGetId" && call != "cuCtxSynchronize" : call == "cuStreamGetCtx";
}

void DuringCapture(Gpu& gpu) {
  const Api& api = gpu.api();
  CUstream stream = gpu.NewStream();
  CUstream other = gpu.NewStream();
  for (const CUstreamCaptureMode mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    // Each call has objects of its own, since the one before it may have failed.
    Scene s(gpu);
    Scene unmapped(gpu);
    Scene empty(gpu);
    Must(api.cuMemUnmap(empty.base, 2 * empty.page));
    CUdeviceptr plain = 0;
    CUevent event = nullptr;
    CUevent made = nullptr;
    CUstream made_stream = nullptr;
    CUcontext context = nullptr;
    size_t free = 0;
    size_t total = 0;
    Must(api.cuMemAlloc(&plain, s.page));
    Must(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    Must(api.cuEventRecord(event, other));
    const std::pair<const char*, Action> calls[] = {
        {"cuMemGetInfo", [&] { return api.cuMemGetInfo.raw(&free, &total); }},
        {"cuMemAlloc", [&] { return api.cuMemAlloc.raw(&s.out, s.page); }},
        {"cuMemFree", [&] { return api.cuMemFree.raw(plain); }},
        {"cuMemAddressReserve", [&] { return api.cuMemAddressReserve.raw(&s.out, s.page, 0, 0, 0); }},
        {"cuMemCreate", [&] { return api.cuMemCreate.raw(&s.out, s.page, &s.properties, 0); }},
        {"cuMemMap", [&] { return api.cuMemMap.raw(s.vacant, s.page, 0, s.single, 0); }},
        {"cuMemSetAccess", [&] { return api.cuMemSetAccess.raw(s.base, 2 * s.page, &s.access, 1); }},
        {"cuMemUnmap", [&] { return api.cuMemUnmap.raw(unmapped.base, 2 * s.page); }},
        {"cuMemRelease", [&] { return api.cuMemRelease.raw(empty.pair); }},
        {"cuMemAddressFree", [&] { return api.cuMemAddressFree.raw(empty.base, 8 * s.page); }},
        {"cuEventCreate", [&] { return api.cuEventCreate.raw(&made, CU_EVENT_DISABLE_TIMING); }},
        {"cuEventRecord elsewhere", [&] { return api.cuEventRecord.raw(event, other); }},
        {"cuStreamWaitEvent elsewhere", [&] { return api.cuStreamWaitEvent.raw(other, event, 0); }},
        {"cuEventSynchronize elsewhere", [&] { return api.cuEventSynchronize.raw(event); }},
        {"cuEventQuery elsewhere", [&] { return api.cuEventQuery.raw(event); }},
        {"cuEventDestroy", [&] { return api.cuEventDestroy.raw(event); }},
        {"cuStreamCreate", [&] { return api.cuStreamCreate.raw(&made_stream, CU_STREAM_NON_BLOCKING); }},
        {"cuStreamGetId elsewhere", [&] { return api.cuStreamGetId.raw(other, &s.out); }},
        {"cuStreamGetId", [&] { return api.cuStreamGetId.raw(stream, &s.out); }},
        {"cuStreamGetCtx", [&] { return api.cuStreamGetCtx.raw(stream, &context); }},
        {"cuCtxSynchronize", [&] { return api.cuCtxSynchronize.raw(); }},
    };
    for (const auto& [name, call] : calls) {
      gpu.BeginCapture(stream);
      CUstreamCaptureMode exchanged = mode;
      Must(api.cuThreadExchangeStreamCaptureMode(&exchanged));
      const CUresult result = call();
      Must(api.cuThreadExchangeStreamCaptureMode(&exchanged));
      CUgraph graph = nullptr;
      const bool survived = api.cuStreamEndCapture.raw(stream, &graph) == CUDA_SUCCESS;
      if (survived) Must(api.cuGraphDestroy(graph));
      const bool relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
      const std::string answer = Name(gpu, result) + (survived ? "" : ", and spoils the capture");
      const bool broken = ReliesOn(name, relaxed) && (result != CUDA_SUCCESS || !survived);
      Say(name + std::string(relaxed ? ", relaxed" : ", global"), broken ? Broken(answer) : answer);
    }
  }
}

bool IsSoonGone(const cuda::TrackedCapture& tracked) {
  for (int i = 0; i < 200 && !tracked.IsGone(); ++i) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return tracked.IsGone();
}

void Witness(Gpu& gpu) {
  const Api& api = gpu.api();
  cuda::CaptureTracker tracker(gpu.device());
  CUstream stream = gpu.NewStream();
  gpu.BeginCapture(stream);
  std::shared_ptr<const cuda::TrackedCapture> tracked = Must(tracker.Follow(stream));
  gpu.Delay(stream, std::chrono::milliseconds(300));
  Rely("a joined witness stays in the capture", tracked->IsOpen());
  std::thread([&] { Rely("another thread sees that too", tracked->IsOpen()); }).join();
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  size_t nodes = 0;
  Must(api.cuStreamEndCapture(stream, &graph));
  Rely("it leaves when the capture ends", !tracked->IsOpen());
  Must(api.cuGraphGetNodes(graph, nullptr, &nodes));
  Rely("it adds no node", nodes == 1);
  Must(api.cuGraphInstantiateWithFlags(&executable, graph, 0));
  Must(api.cuGraphDestroy(graph));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  Rely("an executable keeps the user object", !tracked->IsGone());
  Must(api.cuGraphLaunch(executable, stream));
  Must(api.cuGraphExecDestroy(executable));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  Rely("so does a running launch", !tracked->IsGone() || api.cuStreamQuery.raw(stream) == CUDA_SUCCESS);
  gpu.Finish();
  Rely("then it is destroyed", IsSoonGone(*tracked));

  gpu.BeginCapture(stream);
  tracked = Must(tracker.Follow(stream));
  gpu.SpoilCapture(stream);
  Rely("the witness stays in an invalidated capture", tracked->IsOpen());
  gpu.EndSpoiledCapture(stream);
  Rely("it leaves when that ends", !tracked->IsOpen());
  Rely("the user object is then destroyed", IsSoonGone(*tracked));
}

int Probe(const std::string& part) {
  const std::map<std::string, void (*)(Gpu&)> parts = {
      {"driver", [](Gpu& gpu) { Say("free bytes on device 0", std::to_string(gpu.FreeBytes())); }},
      {"errors", Errors},
      {"handles", Handles},
      {"waits", Waits},
      {"page-costs", PageCosts},
      {"stream-costs", StreamCosts},
      {"capture", DuringCapture},
      {"witness", Witness},
  };
  if (!parts.contains(part)) {
    std::fputs("usage: gpu_probe PART, which is one of:", stderr);
    for (const auto& known : parts) std::fprintf(stderr, " %s", known.first.c_str());
    std::fputs("\n", stderr);
    return 2;
  }
  Gpu gpu;
  std::printf("%s, on %s\n", part.c_str(),
              FakeDriver() != nullptr ? "the FAKE driver: none of this says anything of a GPU" : "a real driver");
  Must(gpu.device().Run([&](const cuda::Driver&) {
    parts.at(part)(gpu);
    return absl::OkStatus();
  }));
  return broken_assumptions == 0 ? 0 : 1;
}

}  // namespace
}  // namespace bfc::gpu

int main(int argc, char** argv) {
  try {
    return bfc::gpu::Probe(argc == 2 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
