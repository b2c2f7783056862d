// CcclResource and ThrustAllocator on the fake driver. cuda_check.sh compiles this for the host alone,
// once with the toolkit's CCCL and once with RMM's. The CUDA runtime cannot start on the fake, so the
// two of its functions that the adapters call are defined here.
#include <dlfcn.h>

#include <cstdint>
#include <memory>
#include <string>

#include "bfc/cccl.h"
#include "bfc/thrust.h"
#include "gtest/gtest.h"
#include "tests/cuda/fake/control.h"
#ifdef WITH_RMM
#include "rmm/mr/statistics_resource_adaptor.hpp"
#endif

namespace {
int current_device = 0;
}  // namespace

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return current_device >= 0 ? cudaSuccess : cudaErrorNoDevice;
}
const char* cudaGetErrorString(cudaError_t /*error*/) { return "no device"; }

namespace bfc {
namespace {

constexpr size_t kMiB = 1 << 20;

class OnFakeDriver : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(pool_, nullptr) << bfc_last_error();
    void* const control = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "bfc_fake_cuda");
    ASSERT_NE(control, nullptr);
    fake_ = reinterpret_cast<fake::Control* (*)()>(control)();
    current_device = 0;
  }
  void TearDown() override {
    if (fake_ == nullptr) return;
    EXPECT_EQ(Stats().bytes_in_use, 0U);
    EXPECT_EQ(fake_->TakeViolations(), std::vector<std::string>());
  }

  bfc_stats Stats() const {
    bfc_stats stats = {sizeof(stats)};
    EXPECT_EQ(bfc_get_stats(pool_.get(), &stats), 0);
    return stats;
  }

  const std::unique_ptr<bfc_allocator, void (*)(bfc_allocator*)> pool_{
      bfc_create("backing=cuda,limit=64MiB,dump_dir=,max_logs=0"), bfc_destroy};
  fake::Control* fake_ = nullptr;
};

// Through the library's own type-erased reference, which takes only what satisfies its concept.
#ifdef WITH_RMM
using Reference = rmm::device_async_resource_ref;
void* Take(Reference from, cudaStream_t stream, size_t bytes, size_t alignment = 256) {
  return from.allocate(cuda::stream_ref(stream), bytes, alignment);
}
void Give(Reference to, cudaStream_t stream, void* block) { to.deallocate(cuda::stream_ref(stream), block, kMiB, 256); }
void TakeAndGiveSync(Reference from) { from.deallocate_sync(from.allocate_sync(kMiB, 256), kMiB, 256); }
#else
#if CCCL_VERSION < 3001000
using Reference = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#else
using Reference = CcclResource&;  // A later toolkit has RMM's concept.
#endif
void* Take(Reference from, cudaStream_t stream, size_t bytes, size_t alignment = 256) {
  return from.allocate_async(bytes, alignment, cuda::stream_ref(stream));
}
void Give(Reference to, cudaStream_t stream, void* block) {
  to.deallocate_async(block, kMiB, 256, cuda::stream_ref(stream));
}
void TakeAndGiveSync(Reference from) { from.deallocate(from.allocate(kMiB, 256), kMiB, 256); }
#endif

// What the program was compiled to mean by stream 0, and the other built-in stream.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
const cudaStream_t kZero = cudaStreamPerThread, kOther = cudaStreamLegacy;
#else
const cudaStream_t kZero = cudaStreamLegacy, kOther = cudaStreamPerThread;
#endif

TEST_F(OnFakeDriver, TheResourceFreesInStreamOrder) {
  CcclResource resource(pool_.get());
  TakeAndGiveSync(resource);
  EXPECT_EQ(Stats().num_frees, 1U);
  EXPECT_EQ(Stats().pending_bytes, 0U);

  void* const block = Take(resource, nullptr, kMiB);
  Give(resource, nullptr, block);
  EXPECT_EQ(Stats().pending_bytes, kMiB);
  void* const elsewhere = Take(resource, kOther, kMiB);
  EXPECT_NE(elsewhere, block);
  EXPECT_EQ(Take(resource, kZero, kMiB), block);
  Give(resource, kZero, block);
  Give(resource, kOther, elsewhere);
}

TEST_F(OnFakeDriver, TheResourceAlignsComparesAndThrows) {
  CcclResource resource(pool_.get());
  void* const first = Take(resource, kZero, 1);
  void* const aligned = Take(resource, kZero, 1, kMiB);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % kMiB, 0U);
  for (void* block : {first, aligned, Take(resource, kZero, 0)}) Give(resource, kZero, block);
  EXPECT_THROW(Take(resource, kZero, 65 * kMiB), BadAlloc);
  EXPECT_THROW((void)resource.allocate_sync(1, 3), BadAlloc);
  EXPECT_TRUE(resource == CcclResource(pool_.get()));
  EXPECT_TRUE(resource != CcclResource());
}

TEST_F(OnFakeDriver, BothDefaultToTheCurrentDevice) {
  current_device = 2;
  CcclResource resource;
  ThrustAllocator<int> allocator;
  current_device = 0;
  for (void* block : {resource.allocate_sync(40), static_cast<void*>(allocator.allocate(10).get())}) {
    EXPECT_EQ(bfc_requested_size(bfc_default_allocator(2), block), 40U);
    EXPECT_TRUE(fake_->CanAccess(2, reinterpret_cast<uint64_t>(block)));
    EXPECT_FALSE(fake_->CanAccess(0, reinterpret_cast<uint64_t>(block)));
  }
  current_device = -1;
  EXPECT_THROW(CcclResource(), std::runtime_error);
}

TEST_F(OnFakeDriver, ThrustsAllocatorKeepsItsPoolAndStreamWhenRebound) {
  const ThrustAllocator<char> bytes(pool_.get(), kOther);
  ThrustAllocator<double> numbers(bytes);
  EXPECT_TRUE(numbers == bytes);
  EXPECT_TRUE(numbers != ThrustAllocator<double>(pool_.get()));
  const thrust::device_ptr<double> block = numbers.allocate(kMiB);
  numbers.deallocate(block, kMiB);
  EXPECT_EQ(Stats().pending_bytes, 8 * kMiB);
  EXPECT_EQ(bfc_allocate_async(pool_.get(), 8 * kMiB, 0, kOther), block.get());
  numbers.deallocate(block, kMiB);
  EXPECT_THROW(numbers.allocate(SIZE_MAX / 8 + 2), std::bad_alloc);
}

#ifdef WITH_RMM
TEST_F(OnFakeDriver, RmmsOwnAdaptorsTakeTheResource) {
  rmm::mr::statistics_resource_adaptor counted{CcclResource(pool_.get())};
  void* const block = Take(counted, kZero, kMiB);
  EXPECT_EQ(counted.get_bytes_counter().value, static_cast<int64_t>(kMiB));
  EXPECT_EQ(Stats().bytes_in_use, kMiB);
  Give(counted, kZero, block);
}
#endif

}  // namespace
}  // namespace bfc
