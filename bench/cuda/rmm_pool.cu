// RMM's pool behind four C functions, for gpu_bench to load. pack_rmm.sh compiles it for the host
// alone, apart from the rest, since RMM is no dependency of the build. Failures throw.
#include <cstddef>

#include "rmm/mr/cuda_memory_resource.hpp"
#include "rmm/mr/pool_memory_resource.hpp"

using Pool = rmm::mr::pool_memory_resource;

extern "C" {

void* rmm_pool_create() { return new Pool(rmm::mr::cuda_memory_resource(), /*initial_pool_size=*/0); }

void rmm_pool_destroy(void* pool) { delete static_cast<Pool*>(pool); }

void* rmm_pool_allocate(void* pool, size_t bytes, cudaStream_t stream) {
  return static_cast<Pool*>(pool)->allocate(cuda::stream_ref(stream), bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
}

void rmm_pool_free(void* pool, void* block, size_t bytes, cudaStream_t stream) {
  static_cast<Pool*>(pool)->deallocate(cuda::stream_ref(stream), block, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
}
}
