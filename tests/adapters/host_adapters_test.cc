// Buffer and PmrResource. cuda_check.sh covers the adapters that need the CUDA toolkit.
#include <numeric>
#include <utility>
#include <vector>

#include "bfc/buffer.h"
#include "bfc/pmr.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Buffer, IsFreedOnceWhereverItMoves) {
  const auto pool = MakeQuiet("limit=1MiB");
  {
    Buffer first(1000, *pool);
    void* const block = first.data();
    EXPECT_EQ(Must(pool->RequestedSize(block)), 1000U);
    Buffer second(5000, pool->handle());
    second = Buffer(std::move(first));
    EXPECT_EQ(second.data(), block);
    EXPECT_EQ(second.size(), 1000U);
    EXPECT_EQ(pool->GetStats().chunks_in_use, 1U);
    Buffer& same = second;
    second = std::move(same);
    EXPECT_EQ(second.data(), block);
    EXPECT_EQ(Buffer(0, *pool).data(), nullptr);
  }
  EXPECT_EQ(pool->GetStats().num_frees, 2U);
  EXPECT_OK(pool->Deallocate(Buffer(1, *pool).release()));
}

TEST(Buffer, IsFreedInItsStreamsOrder) {
  const auto pool = MakeQuiet("backing=simulated");
  int stream = 0;
  void* const block = Buffer(kMiB, *pool, &stream).data();
  EXPECT_EQ(pool->GetStats().pending_bytes, kMiB);
  const Buffer elsewhere(kMiB, *pool);
  EXPECT_NE(elsewhere.data(), block);
  EXPECT_EQ(Buffer(kMiB, *pool, &stream).data(), block);
}

TEST(Adapters, ThrowTheCause) {
  const auto pool = MakeQuiet("limit=1MiB");
  const ScopedLabel label("weights");
  const Buffer weights(kMiB, *pool);
  PmrResource resource(*pool);
  EXPECT_THAT([&] { return Buffer(1, *pool); }, ThrowsMessage<std::bad_alloc>(HasSubstr("\"weights\", in 1 block")));
  EXPECT_THAT([&] { return resource.allocate(1); }, ThrowsMessage<BadAlloc>(HasSubstr("out of memory (full)")));
  volatile size_t huge = SIZE_MAX;
  EXPECT_THROW(Buffer(huge, *pool), std::bad_alloc);
  EXPECT_THAT([] { AllocatorRef::Default(-2); }, ThrowsMessage<std::invalid_argument>(HasSubstr("device -2")));
  EXPECT_THROW(Buffer(1, bfc_create("limit=lots")), std::invalid_argument);
}

TEST(Adapters, DefaultToTheHostsDefaultAllocator) {
  PmrResource resource;
  const std::pmr::vector<char> text(300, &resource);
  const Buffer buffer(10);
  BfcAllocator& host = *Must(BfcAllocator::Default(BfcAllocator::kHost));
  EXPECT_EQ(Must(host.RequestedSize(text.data())), 300U);
  EXPECT_EQ(Must(host.RequestedSize(buffer.data())), 10U);
}

TEST(PmrResource, KeepsTheStandardsRules) {
  const auto pool = MakeQuiet("limit=16MiB"), other_pool = MakeQuiet("limit=1MiB");
  PmrResource resource(*pool);
  EXPECT_TRUE(resource.is_equal(PmrResource(*pool)));
  EXPECT_FALSE(resource.is_equal(PmrResource(*other_pool)));
  EXPECT_FALSE(resource.is_equal(*std::pmr::new_delete_resource()));

  void* const empty = resource.allocate(0);
  EXPECT_OK(pool->RequestedSize(empty).status());
  void* const aligned = resource.allocate(10, 1 << 16);
  EXPECT_EQ(AddressOf(aligned) % (1 << 16), 0U);
  {
    std::pmr::vector<int> numbers(&resource);
    while (numbers.size() < 100000) numbers.push_back(1);
    EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 100000);
  }
  resource.deallocate(empty, 0);
  resource.deallocate(aligned, 10, 1 << 16);
  EXPECT_EQ(pool->GetStats().bytes_in_use, 0U);
}

TEST(PmrResource, PrintsAWrongFreeAndChangesNothing) {
  const auto pool = MakeQuiet("limit=1MiB");
  PmrResource resource(*pool);
  char* const block = static_cast<char*>(resource.allocate(1000));
  testing::internal::CaptureStderr();
  resource.deallocate(block + 256, 1000);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("bfc: cannot free"));
  EXPECT_EQ(pool->GetStats().chunks_in_use, 1U);
}

}  // namespace
}  // namespace bfc
