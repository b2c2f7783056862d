// The TLSF allocator of the Vulkan Memory Allocator as a contestant, on a virtual block.
#include <mutex>
#include <stdexcept>

#include "bench/peers/contestant.h"

#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#include "vma/vk_mem_alloc.h"

namespace peers {
namespace {

// A virtual block is not thread-safe, so it gets the mutex that a real VMA pool has.
class Vma final : public Contestant {
 public:
  explicit Vma(uint64_t limit) {
    const VmaVirtualBlockCreateInfo info = {.size = limit};
    if (vmaCreateVirtualBlock(&info, &block_) != VK_SUCCESS) throw std::runtime_error("vmaCreateVirtualBlock failed");
  }
  ~Vma() override {
    vmaClearVirtualBlock(block_);
    vmaDestroyVirtualBlock(block_);
  }

  void* Allocate(size_t bytes) {
    const VmaVirtualAllocationCreateInfo info = {.size = RoundUp(bytes, kAlignment), .alignment = kAlignment};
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

  bool Run(std::span<const bfc::Operation> operations, Slots& slots) override {
    return bfc::RunWorkload(operations, *this, slots.blocks.data());
  }

 private:
  std::mutex mutex_;
  VmaVirtualBlock block_ = nullptr;
};

}  // namespace

std::unique_ptr<Contestant> MakeVma(uint64_t limit) { return std::make_unique<Vma>(limit); }

}  // namespace peers
