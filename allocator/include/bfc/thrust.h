// ThrustAllocator: for thrust::device_vector, and for an algorithm's temporary storage. Thread-safe.
//
// Thrust does not tell an allocator which stream it is working on. So a ThrustAllocator has a stream of its
// own, by default stream 0, and allocates and frees in that stream's order. Unlike cudaFree, such a free does
// not wait for the device. Work that uses the block on a non-blocking stream must have finished by then, or
// be ordered before the free.
#ifndef BFC_THRUST_H_
#define BFC_THRUST_H_

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_ptr.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include "bfc/allocator_ref.h"
#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
#include "bfc/current_device.h"
#endif

namespace bfc {

template <typename T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
 public:
  template <typename U>
  struct rebind {  // NOLINT(readability-identifier-naming)
    using other = ThrustAllocator<U>;
  };
  // A block must stay with the pool and the stream that it came from.
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  // From the current device's default allocator, or the host's if Thrust's device is the CPU.
#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
  ThrustAllocator() : ThrustAllocator(CurrentDeviceAllocator()) {}
#else
  ThrustAllocator() : ThrustAllocator(AllocatorRef::Default(BFC_HOST)) {}
#endif
  // `stream` is a cudaStream_t, and must outlive the blocks.
  explicit ThrustAllocator(AllocatorRef from, void* stream = nullptr)
      : from_(from), stream_(internal::AsCompiled(stream)) {}
  template <typename U>
  ThrustAllocator(const ThrustAllocator<U>& other)  // NOLINT(google-explicit-constructor)
      : from_(other.from_), stream_(other.stream_) {}

  thrust::device_ptr<T> allocate(size_t count) {
    if (count > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    void* const block = bfc_allocate_async(from_.handle(), count * sizeof(T), alignof(T), stream_);
    return thrust::device_ptr<T>(static_cast<T*>(internal::CheckBlock(block, count)));
  }

  void deallocate(thrust::device_ptr<T> block, size_t /*count*/) noexcept {
    internal::CheckFree(bfc_free_async(from_.handle(), block.get(), stream_));
  }

  // These are members so that they hide the base class's operators, for which any two allocators are equal.
  template <typename U>
  bool operator==(const ThrustAllocator<U>& other) const noexcept {
    return from_ == other.from_ && stream_ == other.stream_;
  }
  template <typename U>
  bool operator!=(const ThrustAllocator<U>& other) const noexcept {
    return !(*this == other);
  }

 private:
  template <typename U>
  friend class ThrustAllocator;

  AllocatorRef from_;
  void* stream_;
};

}  // namespace bfc

#endif  // BFC_THRUST_H_
