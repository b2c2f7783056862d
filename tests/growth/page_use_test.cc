// Which pages a paged pool's blocks get: the small zone, moves near the limit, and pins.
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;

constexpr uint64_t kPage = 2 * kMiB;

std::unique_ptr<BfcAllocator> MakePaged(const std::string& options) {
  return MakeQuiet("backing=simulated,growth=paged," + options);
}

TEST(SmallZone, SurvivorsHoldNoLargePages) {
  for (const uint64_t page : {kPage, 16 * kMiB}) {
    const auto allocator = MakePaged("limit=4GiB,page=" + std::to_string(page));
    std::vector<void*> temporaries;
    for (int i = 0; i < 200; ++i) {
      temporaries.push_back(Must(allocator->Allocate(kPage, Stream())));
      Must(allocator->Allocate(4096, Stream()));
    }
    for (void* block : temporaries) ASSERT_OK(allocator->Deallocate(block, Stream()));
    for (int i = 0; i < 25; ++i) Must(allocator->Allocate(16 * kMiB, Stream()));
    EXPECT_EQ(allocator->GetStats().peak_pool_bytes, 400 * kMiB + kPage);

    const proto::MemoryDump dump = allocator->RecordMemoryMap();
    EXPECT_EQ(dump.page_bytes(), page);
    EXPECT_EQ(dump.small_page_bytes(), kPage);
    for (const proto::MemChunk& chunk : dump.chunk()) {
      const bool is_inside = chunk.address() - dump.small_zone().address() < dump.small_zone().size();
      EXPECT_TRUE(!chunk.in_use() || is_inside == (chunk.size() == 4096));
    }
  }
}

TEST(SmallZone, EitherKindOfBlockTakesTheOthersRoomBeforeItFails) {
  for (const std::optional<Stream> stream : {std::optional(Stream()), std::optional<Stream>()}) {
    const auto allocator = MakePaged("limit=64MiB");
    const auto take = [&](uint64_t bytes) {
      return Must(stream ? allocator->Allocate(bytes, *stream) : allocator->Allocate(bytes));
    };
    void* const large = take(64 * kMiB - 256);
    void* const small = take(256);
    ASSERT_OK(allocator->Deallocate(large));
    ASSERT_OK(allocator->Deallocate(small));
    Must(allocator->Trim());

    take(256);
    take(64 * kMiB - 256);
    EXPECT_EQ(allocator->GetStats().bytes_in_use, 64 * kMiB);
    EXPECT_OK(allocator->Validate());
  }
}

TEST(SmallZone, IdlePagesOfOneSizeMakeRoomForTheOther) {
  const auto allocator = MakePaged("limit=64MiB,capacity=64MiB,page=16MiB");
  TakeAndFree(*allocator, 64 * kMiB);
  std::vector<void*> blocks(2048);
  for (void*& block : blocks) block = Must(allocator->Allocate(32 * kKiB));
  for (void* block : blocks) ASSERT_OK(allocator->Deallocate(block));
  Must(allocator->Trim());
  for (void*& block : blocks) block = Must(allocator->Allocate(32 * kKiB));
  for (void* block : blocks) ASSERT_OK(allocator->Deallocate(block));
  Must(allocator->Allocate(kMiB, 32 * kMiB));
  EXPECT_OK(allocator->Validate());
  EXPECT_LE(allocator->GetStats().peak_pool_bytes, 64 * kMiB);
}

// Two holes: one of 8 MiB that has lost its pages, and one of 16 MiB that has them.
class AtTheLimit : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    unbacked_ = Must(allocator_->Allocate(8 * kMiB));
    Must(allocator_->Allocate(kPage));
    backed_ = Must(allocator_->Allocate(16 * kMiB));
    Must(allocator_->Allocate(kPage));
    ASSERT_OK(allocator_->Deallocate(unbacked_));
    ASSERT_EQ(Must(allocator_->Trim()), 8 * kMiB);
    Must(allocator_->Allocate(44 * kMiB));
  }

  const std::unique_ptr<BfcAllocator> allocator_ = MakePaged(GetParam());
  void* unbacked_ = nullptr;
  void* backed_ = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, AtTheLimit, testing::Values("limit=64MiB", "limit=1GiB,capacity=64MiB"));

TEST_P(AtTheLimit, NoPageMovesWhileABackedHoleFits) {
  // Each stream takes the hole that the one before it has just freed.
  ASSERT_OK(allocator_->Deallocate(backed_, Stream()));
  for (const uintptr_t handle : {0, 0, 1, 2, 2}) {
    const Stream stream = Stream::FromHandle(handle);
    void* const block = Must(allocator_->Allocate(8 * kMiB, stream));
    EXPECT_LT(AddressOf(block) - AddressOf(backed_), 16 * kMiB);
    ASSERT_OK(allocator_->Deallocate(block, stream));
  }
  EXPECT_EQ(Must(allocator_->Allocate(8 * kMiB)), backed_);
  EXPECT_EQ(allocator_->GetStats().num_page_moves, 0);
}

TEST(PageMoves, NoneWhileAnyOfManyStreamsHasAHoleThatFits) {
  const auto allocator = MakePaged("limit=256MiB");
  std::vector<void*> idle(8);
  std::vector<void*> pending(100);
  const auto take_apart = [&](uint64_t bytes) {
    void* const block = Must(allocator->Allocate(bytes));
    Must(allocator->Allocate(bytes == kPage ? kPage : kLeastLargeBlock));
    return block;
  };
  for (void*& block : idle) block = take_apart(kPage);
  for (size_t i = 0; i < pending.size(); ++i) pending[i] = take_apart(i == 90 ? 8 * kMiB : kLeastLargeBlock);
  Must(allocator->Allocate(256 * kMiB - allocator->GetStats().bytes_in_use));
  for (void* block : idle) ASSERT_OK(allocator->Deallocate(block));
  for (size_t i = 0; i < pending.size(); ++i) ASSERT_OK(allocator->Deallocate(pending[i], Stream::FromHandle(i + 1)));
  EXPECT_EQ(Must(allocator->Allocate(8 * kMiB, Stream())), pending[90]);
  EXPECT_EQ(allocator->GetStats().num_page_moves, 0);
}

TEST(PageMoves, AreCountedInTheStatisticsAndTheDump) {
  const auto allocator = MakePaged("limit=64MiB");
  void* const first = Must(allocator->Allocate(30 * kMiB));
  Must(allocator->Allocate(kPage));
  ASSERT_OK(allocator->Deallocate(first));
  void* const second = Must(allocator->Allocate(42 * kMiB));
  EXPECT_EQ(allocator->GetStats().num_page_moves, 5);
  EXPECT_EQ(allocator->RecordMemoryMap().stats().page_moves(), 5);
  bfc_stats stats = {.struct_size = sizeof(stats)};
  ASSERT_EQ(bfc_get_stats(allocator->handle(), &stats), 0);
  EXPECT_EQ(stats.num_page_moves, 5);

  allocator->ClearStats();
  ASSERT_OK(allocator->Deallocate(second));
  EXPECT_GT(Must(allocator->Trim()), 0);
  EXPECT_EQ(allocator->GetStats().num_page_moves, 0) << "a trim moves nothing";
}

TEST(Pins, KeepPagesInPlaceUntilTheLastUnpin) {
  const auto allocator = MakePaged("limit=64MiB");
  void* const block = Must(allocator->Allocate(30 * kMiB));
  Must(allocator->Allocate(kPage));
  ASSERT_OK(allocator->PinPages(block));
  ASSERT_EQ(bfc_pin_pages(allocator->handle(), block), 0);
  ASSERT_OK(allocator->Deallocate(block));

  EXPECT_EQ(Must(allocator->Trim()), 0);
  EXPECT_THAT(MessageOf(allocator->Allocate(42 * kMiB)), HasSubstr("30 MiB is pinned"));
  EXPECT_EQ(Must(allocator->Allocate(20 * kMiB)), block) << "other blocks can use it";
  ASSERT_OK(allocator->Deallocate(block));
  ASSERT_OK(allocator->UnpinPages(block));
  EXPECT_EQ(Must(allocator->Trim()), 0);
  ASSERT_EQ(bfc_unpin_pages(allocator->handle(), block), 0);
  EXPECT_OK(allocator->Allocate(42 * kMiB).status());
}

TEST(Pins, ARequestBuildsOnPinnedPagesBeforeItFails) {
  const auto allocator = MakePaged("limit=40MiB");
  std::vector<void*> blocks;
  for (const uint64_t size : {14, 2, 12, 4, 2}) blocks.push_back(Must(allocator->Allocate(size * kMiB)));
  ASSERT_OK(allocator->PinPages(blocks[2]));
  for (const int index : {0, 2, 3}) ASSERT_OK(allocator->Deallocate(blocks[index]));
  Must(allocator->Trim());
  Must(allocator->Allocate(22 * kMiB));
  EXPECT_EQ(Must(allocator->Allocate(14 * kMiB)), blocks[2]);
}

TEST(Pins, HoldOnlyTheirOwnPagesOrRegion) {
  for (const std::string growth : {"paged", "regions"}) {
    const auto allocator = MakeQuiet("backing=simulated,limit=1GiB,growth=" + growth);
    const std::vector<void*> blocks = {Must(allocator->Allocate(4 * kMiB)), Must(allocator->Allocate(8 * kMiB)),
                                       Must(allocator->Allocate(32 * kMiB))};
    ASSERT_OK(allocator->PinPages(blocks[1]));
    for (void* block : blocks) ASSERT_OK(allocator->Deallocate(block));
    Must(allocator->Trim());
    EXPECT_EQ(allocator->GetStats().pool_bytes, 8 * kMiB) << growth;
  }
}

TEST(Pins, MisuseIsNamed) {
  const auto allocator = MakePaged("limit=64MiB");
  void* const block = Must(allocator->Allocate(kMiB));
  EXPECT_THAT(MessageOf(allocator->PinPages(PointerTo(AddressOf(block) + 256))), HasSubstr("interior pointer"));
  EXPECT_THAT(MessageOf(allocator->UnpinPages(block)), HasSubstr("no block at that address was pinned"));
}

}  // namespace
}  // namespace bfc
