// The allocators that are compared, each behind Allocate and Free.
#ifndef BFC_BENCH_PEERS_CONTESTANTS_H_
#define BFC_BENCH_PEERS_CONTESTANTS_H_

#include <dlfcn.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "bfc/bfc.h"
#include "xla/tsl/framework/bfc_allocator.h"

#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#include "vma/vk_mem_alloc.h"

namespace peers {

inline constexpr size_t kAlignment = 256;

// Apart from the rest of the process, which has TensorFlow's abseil and protobuf, and glibc's malloc.
inline void* Open(const std::string& library, int flags = 0) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return handle;
}

// Through the C ABI.
class Bfc {
 public:
  Bfc(const std::string& library, const std::string& options, bool traced = false) {
    void* handle = Open(library, RTLD_DEEPBIND);
    allocate_ = reinterpret_cast<decltype(allocate_)>(dlsym(handle, "bfc_allocate"));
    free_ = reinterpret_cast<decltype(free_)>(dlsym(handle, "bfc_free"));
    destroy_ = reinterpret_cast<decltype(destroy_)>(dlsym(handle, "bfc_destroy"));
    // A crowd leaves blocks in use, which need no report.
    allocator_ =
        reinterpret_cast<decltype(&bfc_create)>(dlsym(handle, "bfc_create"))(("max_logs=0," + options).c_str());
    if (allocator_ == nullptr) throw std::runtime_error("bfc_create failed; is BFC_OPTIONS set?");
    const bfc_trace_opts all_but_stacks = {sizeof(bfc_trace_opts), 0, 1, 1, 1, 1};
    if (traced && reinterpret_cast<decltype(&bfc_start_trace)>(dlsym(handle, "bfc_start_trace"))(
                      allocator_, &all_but_stacks) != 0) {
      throw std::runtime_error("bfc_start_trace failed");
    }
  }
  ~Bfc() { destroy_(allocator_); }

  void* Allocate(size_t bytes) { return allocate_(allocator_, bytes, kAlignment); }
  void Free(void* block) { free_(allocator_, block); }

 private:
  bfc_allocator* allocator_;
  decltype(&bfc_allocate) allocate_;
  decltype(&bfc_free) free_;
  decltype(&bfc_destroy) destroy_;
};

// One fixed region, and no retry, which is its quickest path.
class TensorFlow {
 public:
  explicit TensorFlow(size_t pool_bytes)
      : allocator_(std::make_unique<Addresses>(), pool_bytes, "peer",
                   {.allow_growth = false, .allow_retry_on_failure = false}) {}

  void* Allocate(size_t bytes) { return allocator_.AllocateRaw(kAlignment, bytes); }
  void Free(void* block) { allocator_.DeallocateRaw(block); }

 private:
  class Addresses : public tsl::SubAllocator {
   public:
    Addresses() : SubAllocator({}, {}) {}

    void* Alloc(size_t /*alignment*/, size_t bytes, size_t* received) override {
      *received = bytes;
      return reinterpret_cast<void*>(uint64_t{1} << 40);
    }
    void Free(void* /*region*/, size_t /*bytes*/) override {}
    bool SupportsCoalescing() const override { return false; }
  };

  tsl::BFCAllocator allocator_;
};

// TLSF. A virtual block is not thread-safe, so it gets the mutex that a real VMA pool has.
class Vma {
 public:
  explicit Vma(size_t pool_bytes) {
    const VmaVirtualBlockCreateInfo info = {.size = pool_bytes};
    if (vmaCreateVirtualBlock(&info, &block_) != VK_SUCCESS) throw std::runtime_error("vmaCreateVirtualBlock failed");
  }
  ~Vma() { vmaDestroyVirtualBlock(block_); }

  void* Allocate(size_t bytes) {
    const VmaVirtualAllocationCreateInfo info = {.size = (bytes + kAlignment - 1) & ~(kAlignment - 1),
                                                 .alignment = kAlignment};
    VmaVirtualAllocation allocation = nullptr;
    VkDeviceSize offset = 0;
    const std::lock_guard hold(mutex_);
    vmaVirtualAllocate(block_, &info, &allocation, &offset);
    return allocation;
  }

  void Free(void* block) {
    const std::lock_guard hold(mutex_);
    vmaVirtualFree(block_, static_cast<VmaVirtualAllocation>(block));
  }

 private:
  std::mutex mutex_;
  VmaVirtualBlock block_ = nullptr;
};

// With its default settings and its own alignment, which is its quickest path.
class Malloc {
 public:
  Malloc(const std::string& library, const std::string& prefix) {
    void* handle = Open(library);
    allocate_ = reinterpret_cast<decltype(allocate_)>(dlsym(handle, (prefix + "malloc").c_str()));
    free_ = reinterpret_cast<decltype(free_)>(dlsym(handle, (prefix + "free").c_str()));
  }

  void* Allocate(size_t bytes) { return allocate_(bytes); }
  void Free(void* block) { free_(block); }

 private:
  void* (*allocate_)(size_t);
  void (*free_)(void*);
};

// For the cost of measuring.
struct Nothing {
  void* Allocate(size_t /*bytes*/) { return this; }
  void Free(void* /*block*/) {}
};

}  // namespace peers

#endif  // BFC_BENCH_PEERS_CONTESTANTS_H_
