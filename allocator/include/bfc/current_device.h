// Finds the default allocator of the calling thread's current CUDA device. Needs the CUDA runtime. Thread-safe.
#ifndef BFC_CURRENT_DEVICE_H_
#define BFC_CURRENT_DEVICE_H_

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "bfc/allocator_ref.h"

namespace bfc {

inline AllocatorRef CurrentDeviceAllocator() {
  int device = 0;
  if (const cudaError_t error = cudaGetDevice(&device); error != cudaSuccess) {
    throw std::runtime_error(std::string("bfc cannot find the current CUDA device: ") + cudaGetErrorString(error));
  }
  return AllocatorRef::Default(device);
}

}  // namespace bfc

#endif  // BFC_CURRENT_DEVICE_H_
