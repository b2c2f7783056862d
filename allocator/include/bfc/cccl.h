// CcclResource: a stream-ordered memory resource for CCCL and RMM, over memory that a device can use.
//
// It satisfies both CCCL 3.0's cuda::mr::async_resource and the later cuda::mr::resource, which RMM
// takes. Copies share the pool. Thread-safe.
#ifndef BFC_CCCL_H_
#define BFC_CCCL_H_

// CCCL 3.0 needs this before the first inclusion of <cuda/memory_resource>.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cstddef>
#include <cuda/memory_resource>

#include "bfc/allocator_ref.h"
#include "bfc/current_device.h"

namespace bfc {

class CcclResource {
 public:
  // Uses the default allocator of the device that is current when the resource is made.
  CcclResource() : from_(CurrentDeviceAllocator()) {}
  explicit CcclResource(AllocatorRef from) : from_(from) {}

  // An alignment of 0 means the minimum, 256. Returns null for 0 bytes.
  [[nodiscard]] void* allocate(::cuda::stream_ref stream, size_t bytes, size_t alignment = 0) {
    return internal::CheckBlock(
        bfc_allocate_async(from_.handle(), bytes, alignment, internal::AsCompiled(stream.get())), bytes);
  }
  void deallocate(::cuda::stream_ref stream, void* block, size_t /*bytes*/, size_t /*alignment*/ = 0) noexcept {
    internal::CheckFree(bfc_free_async(from_.handle(), block, internal::AsCompiled(stream.get())));
  }

  [[nodiscard]] void* allocate_sync(size_t bytes, size_t alignment = 0) {
    return internal::CheckBlock(bfc_allocate(from_.handle(), bytes, alignment), bytes);
  }
  // Waits for nothing: work on the block must be finished.
  void deallocate_sync(void* block, size_t /*bytes*/, size_t /*alignment*/ = 0) noexcept {
    internal::CheckFree(bfc_free(from_.handle(), block));
  }

  // The same four operations, under the names that CCCL 3.0 uses.
  [[nodiscard]] void* allocate_async(size_t bytes, size_t alignment, ::cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* block, size_t bytes, size_t alignment, ::cuda::stream_ref stream) noexcept {
    deallocate(stream, block, bytes, alignment);
  }
  [[nodiscard]] void* allocate(size_t bytes, size_t alignment = 0) { return allocate_sync(bytes, alignment); }
  void deallocate(void* block, size_t bytes, size_t alignment = 0) noexcept {
    deallocate_sync(block, bytes, alignment);
  }

  friend bool operator==(const CcclResource& a, const CcclResource& b) noexcept { return a.from_ == b.from_; }
  friend bool operator!=(const CcclResource& a, const CcclResource& b) noexcept { return a.from_ != b.from_; }
  friend void get_property(const CcclResource& /*resource*/, ::cuda::mr::device_accessible /*property*/) noexcept {}

 private:
  AllocatorRef from_;
};

}  // namespace bfc

#endif  // BFC_CCCL_H_
