#include "tests/cuda/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include "cuda/memory.h"

namespace bfc::gpu {

// kernels.ptx, which the build turns into a string.
extern const char kKernels[];

namespace {

uint64_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

fake::Control* FakeDriver() {
  static fake::Control* const control = []() -> fake::Control* {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void* entry = library == nullptr ? nullptr : dlsym(library, "bfc_fake_cuda");
    return entry == nullptr ? nullptr : reinterpret_cast<fake::Control* (*)()>(entry)();
  }();
  return control;
}

Gpu::Gpu(int ordinal) : device_(Must(cuda::Device::Open(ordinal))), api_{*Must(cuda::Driver::Get())} {
#define BFC_FIND(name, version) Must(api_.Find(#name, version, api_.name));
  BFC_PROGRAM_FUNCTIONS(BFC_FIND)
#undef BFC_FIND
  CUmodule module = nullptr;
  Call(api_.cuModuleLoadData, &module, kKernels);
  Call(api_.cuModuleGetFunction, &fill_, module, "fill");
  Call(api_.cuModuleGetFunction, &check_, module, "check");
  Call(api_.cuModuleGetFunction, &delay_, module, "delay");
  alarm_ = reinterpret_cast<uint32_t*>(Must(cuda::Allocate(device_, cuda::MemoryKind::kPinned, sizeof(*alarm_))));
  *alarm_ = 0;
}

Gpu::~Gpu() {
  // After a failed test, anything here may fail too.
  device_
      .RunCleanup([&](const cuda::Driver&) {
        for (CUstream stream : streams_) {
          CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
          CUgraph graph = nullptr;
          api_.cuStreamIsCapturing.raw(stream, &capture);
          if (capture != CU_STREAM_CAPTURE_STATUS_NONE) api_.cuStreamEndCapture.raw(stream, &graph);
        }
        api_.cuCtxSynchronize.raw();
        for (CUstream stream : streams_) api_.cuStreamDestroy.raw(stream);
        for (const CUdeviceptr address : outside_) api_.cuMemFree.raw(address);
        return api_.cuMemFreeHost(alarm_);
      })
      .IgnoreError();
}

CUstream Gpu::NewStream(unsigned flags) {
  CUstream stream = nullptr;
  Call(api_.cuStreamCreate, &stream, flags);
  streams_.push_back(stream);
  return stream;
}

void Gpu::DestroyStream(CUstream stream) {
  Call(api_.cuStreamDestroy, stream);
  std::erase(streams_, stream);
}

void Gpu::Order(CUstream earlier, CUstream later) const {
  CUevent event = nullptr;
  Call(api_.cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  Call(api_.cuEventRecord, event, earlier);
  Call(api_.cuStreamWaitEvent, later, event, 0);
  Call(api_.cuEventDestroy, event);
}

void Gpu::Finish() const {
  if (fake::Control* fake = FakeDriver()) fake->Advance(UINT64_MAX);
  Call(api_.cuCtxSynchronize);
}

void Gpu::Launch(CUfunction kernel, CUstream stream, std::vector<uint64_t> arguments) const {
  std::vector<void*> pointers;
  pointers.reserve(arguments.size());
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  Call(api_.cuLaunchKernel, kernel, 1, 1, 1, 256, 1, 1, 0, stream, pointers.data(), nullptr);
}

void Gpu::Fill(CUstream stream, const Pattern& pattern) const {
  Launch(fill_, stream, {Address(pattern.block), pattern.bytes, pattern.stride, pattern.value});
}

void Gpu::Check(CUstream stream, const Pattern& pattern) const {
  Launch(check_, stream, {Address(pattern.block), pattern.bytes, pattern.stride, pattern.value, Address(alarm_)});
}

void Gpu::Delay(CUstream stream, std::chrono::microseconds time) const {
  Launch(delay_, stream, {static_cast<uint64_t>(std::chrono::nanoseconds(time).count())});
}

bool Gpu::SawCorruption() const {
  Finish();
  return std::exchange(*alarm_, 0) != 0;
}

CUgraphExec Gpu::EndCapture(CUstream stream) const {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  Call(api_.cuStreamEndCapture, stream, &graph);
  Call(api_.cuGraphInstantiateWithFlags, &executable, graph, 0);
  Call(api_.cuGraphDestroy, graph);
  return executable;
}

void Gpu::SpoilCapture(CUstream stream) const {
  if (Try(api_.cuStreamQuery, stream) == CUDA_SUCCESS) throw std::runtime_error("the stream was not being captured");
  if (fake::Control* fake = FakeDriver()) {
    const std::vector<std::string> violations = fake->TakeViolations();
    if (violations.size() > 1) throw std::runtime_error(violations.front());
  }
}

void Gpu::EndSpoiledCapture(CUstream stream) const {
  CUgraph graph = nullptr;
  if (Try(api_.cuStreamEndCapture, stream, &graph) != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
    throw std::runtime_error("the capture was not invalidated");
  }
}

bool Gpu::TakeOutside(uint64_t bytes) {
  absl::StatusOr<uint64_t> address = cuda::Allocate(device_, cuda::MemoryKind::kDevice, bytes);
  if (absl::IsResourceExhausted(address.status())) return false;
  outside_.push_back(Must(std::move(address)));
  return true;
}

uint64_t Gpu::FreeBytes() const { return Must(cuda::GetMemoryInfo(device_)).free_bytes; }

absl::Status Gpu::WithHandle(void* address, absl::FunctionRef<absl::Status(CUmemGenericAllocationHandle)> use) const {
  return device_.Run([&](const cuda::Driver&) {
    CUmemGenericAllocationHandle handle = 0;
    absl::Status status = api_.cuMemRetainAllocationHandle(&handle, address);
    if (!status.ok()) return status;
    status = use(handle);
    status.Update(api_.cuMemRelease(handle));
    return status;
  });
}

absl::StatusOr<CUmemAllocationProp> Gpu::PageProperties(void* address) const {
  CUmemAllocationProp properties{};
  absl::Status status = WithHandle(address, [&](CUmemGenericAllocationHandle handle) {
    return api_.cuMemGetAllocationPropertiesFromHandle(&properties, handle);
  });
  if (!status.ok()) return status;
  return properties;
}

absl::StatusOr<Descriptor> Gpu::Export(void* address) const {
  int descriptor = -1;
  absl::Status status = WithHandle(address, [&](CUmemGenericAllocationHandle handle) {
    return api_.cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  });
  if (!status.ok()) return status;
  return Descriptor(new int(descriptor), [](const int* owned) {
    close(*owned);
    delete owned;
  });
}

}  // namespace bfc::gpu
