// A CUDA program's side of a test or benchmark: streams, kernels and graphs on whichever driver is loaded.
//
// No context stays current between calls. A driver error throws std::runtime_error. The methods
// that make or destroy streams are for one thread at a time, and the rest are thread-safe.
#ifndef BFC_TESTS_CUDA_GPU_H_
#define BFC_TESTS_CUDA_GPU_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/device.h"
#include "cuda/driver.h"
#include "tests/cuda/fake/control.h"

namespace bfc::gpu {

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Null unless libcuda.so.1 is the fake.
fake::Control* FakeDriver();

#define BFC_PROGRAM_FUNCTIONS(X)                   \
  X(cuCtxCreate, 3020)                             \
  X(cuMemAllocAsync, 11020)                        \
  X(cuMemFreeAsync, 11020)                         \
  X(cuDeviceGetDefaultMemPool, 11020)              \
  X(cuMemPoolSetAttribute, 11020)                  \
  X(cuMemPoolTrimTo, 11020)                        \
  X(cuMemRetainAllocationHandle, 11000)            \
  X(cuMemGetAllocationPropertiesFromHandle, 10020) \
  X(cuMemExportToShareableHandle, 10020)           \
  X(cuStreamQuery, 2000)                           \
  X(cuStreamSynchronize, 2000)                     \
  X(cuStreamBeginCapture, 10010)                   \
  X(cuStreamEndCapture, 10000)                     \
  X(cuGraphGetNodes, 10000)                        \
  X(cuGraphInstantiateWithFlags, 11040)            \
  X(cuGraphLaunch, 10000)                          \
  X(cuGraphDestroy, 10000)                         \
  X(cuGraphExecDestroy, 10000)                     \
  X(cuModuleLoadData, 2000)                        \
  X(cuModuleGetFunction, 2000)                     \
  X(cuLaunchKernel, 4000)

// The library's functions, and those that only its users call.
struct Api : cuda::Driver {
  BFC_PROGRAM_FUNCTIONS(BFC_CUDA_DECLARE_FUNCTION)
};

// One 32-bit word at the start of every `stride` bytes.
struct Pattern {
  void* block = nullptr;
  uint64_t bytes = 0;
  uint32_t value = 0;
  uint64_t stride = uint64_t{1} << 20;
};

// A file descriptor, which is closed with its last copy.
using Descriptor = std::shared_ptr<const int>;

class Gpu {
 public:
  explicit Gpu(int ordinal = 0);
  // Abandons open captures, waits for the device, and gives back its streams and memory.
  ~Gpu();

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  const Api& api() const { return api_; }
  const cuda::Device& device() const { return device_; }

  // Makes a call with the context current, as a user would: not in relaxed capture mode.
  template <typename Function, typename... Arguments>
  CUresult Try(const Function& function, Arguments... arguments) const {
    CUresult result = CUDA_SUCCESS;
    Must(device_.Run([&](const cuda::Driver&) {
      result = function.raw(arguments...);
      return absl::OkStatus();
    }));
    return result;
  }
  template <typename Function, typename... Arguments>
  void Call(const Function& function, Arguments... arguments) const {
    Must(function.Check(Try(function, arguments...)));
  }

  CUstream NewStream(unsigned flags = CU_STREAM_NON_BLOCKING);
  void DestroyStream(CUstream stream);
  // Makes `later` wait for the work on `earlier` so far. Forks and joins in a capture, too.
  void Order(CUstream earlier, CUstream later) const;
  void Finish(CUstream stream) const { Call(api_.cuStreamSynchronize, stream); }
  // Runs all work on the device. The fake does so in a seeded order.
  void Finish() const;

  void Fill(CUstream stream, const Pattern& pattern) const;
  void Check(CUstream stream, const Pattern& pattern) const;
  // Keeps a real stream busy. The fake's streams lag without it.
  void Delay(CUstream stream, std::chrono::microseconds time = std::chrono::milliseconds(50)) const;
  // Finishes, and tells whether a Check has failed since the last time.
  bool SawCorruption() const;

  void BeginCapture(CUstream stream) const { Call(api_.cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }
  // Keeps only the executable, as frameworks do.
  CUgraphExec EndCapture(CUstream stream) const;
  // Invalidates the capture on purpose. The fake's record of violations must be empty, and is again after.
  void SpoilCapture(CUstream stream) const;
  void EndSpoiledCapture(CUstream stream) const;

  // Takes device memory as another library would. False if there is no room.
  bool TakeOutside(uint64_t bytes);
  uint64_t FreeBytes() const;

  // As NCCL does to register a buffer, these retain the handle behind any address, use it and release it.
  absl::StatusOr<CUmemAllocationProp> PageProperties(void* address) const;
  absl::StatusOr<Descriptor> Export(void* address) const;

 private:
  absl::Status WithHandle(void* address, absl::FunctionRef<absl::Status(CUmemGenericAllocationHandle)> use) const;
  void Launch(CUfunction kernel, CUstream stream, std::vector<uint64_t> arguments) const;

  const cuda::Device device_;
  Api api_;
  CUfunction fill_ = nullptr;
  CUfunction check_ = nullptr;
  CUfunction delay_ = nullptr;
  uint32_t* alarm_ = nullptr;
  std::vector<CUstream> streams_;
  std::vector<CUdeviceptr> outside_;
};

}  // namespace bfc::gpu

#endif  // BFC_TESTS_CUDA_GPU_H_
