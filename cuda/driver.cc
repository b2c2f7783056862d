#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/mutex.h"

namespace bfc::cuda {
namespace {

using Code = absl::StatusCode;

struct KnownError {
  int result;
  const char* name;
  Code code;
  const char* advice;
};

// CUDA calls an error sticky if every later call in the process returns it too.
constexpr char kSticky[] = "earlier work on the device failed, and CUDA is unusable until the process restarts";

// The errors are given as numbers because CUDA 12.0's header lacks some of the enumerators. Their names are
// spelt out because a driver that cannot start cannot be asked for them.
constexpr KnownError kKnownErrors[] = {
    {2, "OUT_OF_MEMORY", Code::kResourceExhausted, nullptr},
    {3, "NOT_INITIALIZED", Code::kFailedPrecondition, "was this process forked from one that had used CUDA?"},
    {4, "DEINITIALIZED", Code::kFailedPrecondition, "the driver is shutting down"},
    {34, "STUB_LIBRARY", Code::kUnavailable,
     "this is the toolkit's stub, not a driver; take its folder off the library path"},
    {46, "DEVICE_UNAVAILABLE", Code::kUnavailable, "another process has the device, or its compute mode bars use"},
    {100, "NO_DEVICE", Code::kUnavailable, "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"},
    {802, "SYSTEM_NOT_READY", Code::kUnavailable, "a service that the driver needs is not running yet"},
    {803, "SYSTEM_DRIVER_MISMATCH", Code::kUnavailable, "libcuda and the kernel module are of different versions"},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", Code::kUnavailable,
     "this GPU cannot use the forward-compatibility libcuda that was loaded"},
    {226, "CONTAINED", Code::kInternal, kSticky},
    {700, "ILLEGAL_ADDRESS", Code::kInternal, kSticky},
    {702, "LAUNCH_TIMEOUT", Code::kInternal, kSticky},
    {710, "ASSERT", Code::kInternal, kSticky},
    {714, "HARDWARE_STACK_ERROR", Code::kInternal, kSticky},
    {715, "ILLEGAL_INSTRUCTION", Code::kInternal, kSticky},
    {716, "MISALIGNED_ADDRESS", Code::kInternal, kSticky},
    {717, "INVALID_ADDRESS_SPACE", Code::kInternal, kSticky},
    {718, "INVALID_PC", Code::kInternal, kSticky},
    {719, "LAUNCH_FAILED", Code::kInternal, kSticky},
    {721, "TENSOR_MEMORY_LEAK", Code::kInternal, kSticky},
    {810, "MPS_CLIENT_TERMINATED", Code::kInternal, kSticky},
    {911, "EXTERNAL_DEVICE", Code::kInternal, kSticky},
};

enum class Process { kRunning, kForked, kExiting };
std::atomic<Process> process{Process::kRunning};

void NoteExit() { process.store(Process::kExiting, std::memory_order_relaxed); }
void NoteFork() { process.store(Process::kForked, std::memory_order_relaxed); }

// The atexit handler is too late for an allocator with static storage. The handler is registered while that
// allocator is being constructed, so it runs after the allocator's destructor. The main thread's thread-locals
// are destroyed before any static object, so one of those notices the exit in time.
void DetectExitOnMainThread() {
  struct ExitDetector {
    ~ExitDetector() { NoteExit(); }
  };
  if (syscall(SYS_gettid) == getpid()) {
    thread_local ExitDetector detector;
  }
}

constinit Mutex load_mutex;
constinit const Driver* loaded_driver ABSL_GUARDED_BY(load_mutex) = nullptr;

}  // namespace

absl::Status ToStatus(CUresult result, const char* call, PFN_cuGetErrorName_v6000 get_error_name) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const int number = static_cast<int>(result);
  for (const KnownError& known : kKnownErrors) {
    if (known.result != number) continue;
    std::string message = absl::StrCat(call, " failed with CUDA_ERROR_", known.name, " (", number, ")");
    if (known.advice != nullptr) absl::StrAppend(&message, ": ", known.advice);
    return {known.code, message};
  }
  const char* name = nullptr;
  if (get_error_name == nullptr || get_error_name(result, &name) != CUDA_SUCCESS || name == nullptr) {
    name = "an unknown CUDA error";
  }
  return absl::InternalError(absl::StrCat(call, " failed with ", name, " (", number, ")"));
}

absl::Status CheckUsable() {
  const Process now = process.load(std::memory_order_relaxed);
  if (now == Process::kRunning) return absl::OkStatus();
  return absl::FailedPreconditionError(
      now == Process::kForked ? "CUDA cannot be used in a child that was forked after CUDA started; spawn it instead"
                              : "CUDA cannot be used while the process is exiting");
}

absl::StatusOr<void*> Driver::Address(const char* name, int version) const {
  void* address = nullptr;
  // With this flag, stream 0 is the legacy stream however this file is compiled.
  const CUresult result = get_proc_address_(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (result != CUDA_SUCCESS) return ToStatus(result, "cuGetProcAddress", get_error_name_);
  if (address == nullptr) return absl::UnavailableError(absl::StrCat("the CUDA driver is too old: it lacks ", name));
  return address;
}

absl::StatusOr<Driver> Driver::Load(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("no CUDA driver: ", dlerror(), "; install the NVIDIA driver, or use a pool of host memory"));
  }
  Driver driver;
  driver.get_proc_address_ = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(handle, "cuGetProcAddress_v2"));
  if (driver.get_proc_address_ == nullptr) {
    return absl::UnavailableError(absl::StrCat(library, " is not a driver for CUDA 12.0 or later"));
  }
  absl::StatusOr<void*> get_error_name = driver.Address("cuGetErrorName", 6000);
  if (!get_error_name.ok()) return get_error_name.status();
  driver.get_error_name_ = reinterpret_cast<PFN_cuGetErrorName_v6000>(*get_error_name);

  absl::Status status;
#define BFC_FIND(name, version) status.Update(driver.Find(#name, version, driver.name));
  BFC_CUDA_FUNCTIONS(BFC_FIND)
#undef BFC_FIND
  if (status.ok()) status = driver.cuInit(0);
  if (!status.ok()) return status;
  return driver;
}

absl::StatusOr<const Driver*> Driver::Get() {
  if (absl::Status usable = CheckUsable(); !usable.ok()) return usable;
  MutexLock lock(load_mutex);
  if (loaded_driver == nullptr) {
    // A failure is not remembered: a driver that is not ready yet may be ready on the next try.
    absl::StatusOr<Driver> driver = Load("libcuda.so.1");
    if (!driver.ok()) return driver.status();
    // Exit handlers run in reverse order. Ours is registered after cuInit, so that it runs before the driver's.
    if (std::atexit(NoteExit) != 0 || pthread_atfork(nullptr, nullptr, NoteFork) != 0) {
      return absl::InternalError("cannot set the handlers for exit and fork that CUDA needs");
    }
    loaded_driver = new Driver(*driver);
  }
  DetectExitOnMainThread();
  return loaded_driver;
}

}  // namespace bfc::cuda
