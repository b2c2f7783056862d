/* Preloaded, this is just enough of the CUDA runtime for PyTorch to make empty tensors on the fake driver's device 0.
 * It runs no kernel, and shows nothing about a GPU. */
#include <cuda.h>
#include <cuda_runtime_api.h>

static const size_t kCapacity = (size_t)80 << 30;

static void* Find(const char* name, int version) {
  void* function = NULL;
  cuGetProcAddress_v2(name, &function, version, 0, NULL);
  return function;
}

#define CALL(name, version, ...) ((__typeof__(&name))Find(#name, version))(__VA_ARGS__)

cudaError_t cudaGetLastError(void) { return cudaSuccess; }

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaDeviceSynchronize(void) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  *properties = (struct cudaDeviceProp){.name = "fake", .major = 9, .totalGlobalMem = kCapacity};
  return cudaSetDevice(device);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kCapacity;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  CUcontext context = NULL;
  const int failed = CALL(cuInit, 2000, 0) || CALL(cuDevicePrimaryCtxRetain, 7000, &context, 0) ||
                     CALL(cuCtxPushCurrent, 4000, context) || CALL(cuStreamCreate, 2000, stream, flags) ||
                     CALL(cuCtxPopCurrent, 4000, &context);
  return failed ? cudaErrorUnknown : cudaSuccess;
}
