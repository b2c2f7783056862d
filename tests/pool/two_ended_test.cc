// The option two_ended: a fixed pool that is used from both ends, around a shared gap.
#include <algorithm>
#include <map>
#include <random>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::HasSubstr;

constexpr AllocateOptions kUpper = {.end = End::kUpper};

class TwoEnded {
 public:
  explicit TwoEnded(uint64_t limit, const std::string& options = "")
      : pool(MakeQuiet("backing=simulated,two_ended=true,limit=" + std::to_string(limit) + "," + options)),
        start(pool->RecordMemoryMap().chunk(0).address()),
        end(start + limit) {}

  // How far the block's outer edge is from its own end.
  uint64_t Offset(void* block, End from) const {
    return from == End::kLower ? AddressOf(block) - start : end - AddressOf(block) - Must(pool->AllocatedSize(block));
  }

  const std::unique_ptr<BfcAllocator> pool;
  const uint64_t start;
  const uint64_t end;
};

// One end's seeded requests and frees.
class Client {
 public:
  Client(TwoEnded& ends, End from, uint64_t seed, bool aligned)
      : ends_(ends), from_(from), aligned_(aligned), random_(seed) {}

  void Step() {
    void*& slot = slots_[random_() % slots_.size()];
    if (slot != nullptr) return Free(slot);
    const size_t bytes = 1 + random_() % (256 << random_() % 8);
    const size_t alignment = aligned_ ? 256 << random_() % 5 : 0;
    slot = Must(ends_.pool->Allocate(bytes, {.alignment = alignment, .end = from_}));
    if (aligned_) {
      EXPECT_EQ(AddressOf(slot) % alignment, 0);
    }
    offsets.push_back(ends_.Offset(slot, from_));
  }

  std::vector<uint64_t> offsets;

 private:
  void Free(void*& slot) { EXPECT_OK(ends_.pool->Deallocate(std::exchange(slot, nullptr))); }

  TwoEnded& ends_;
  const End from_;
  const bool aligned_;
  std::mt19937_64 random_;
  std::vector<void*> slots_ = std::vector<void*>(150);
};

// The offsets that one end gets while the other takes `noise` steps for each of its own.
std::vector<uint64_t> Offsets(End from, int noise, uint64_t limit, const char* split, bool aligned) {
  TwoEnded ends(limit, split);
  Client own(ends, from, 1, aligned);
  Client other(ends, from == End::kLower ? End::kUpper : End::kLower, noise, true);
  for (int step = 0; step < 2000; ++step) {
    own.Step();
    for (int i = 0; i < noise; ++i) other.Step();
    if (step % 100 == 0) {
      EXPECT_OK(ends.pool->Validate());
    }
  }
  return own.offsets;
}

TEST(TwoEndedTest, EachEndsOffsetsAreIndependentOfTheOtherAndOfThePoolsSize) {
  for (const char* split : {"split=exact", "split=classic"}) {
    for (const End from : {End::kLower, End::kUpper}) {
      const std::vector<uint64_t> alone = Offsets(from, 0, 64 * kMiB, split, true);
      EXPECT_EQ(Offsets(from, 1, 64 * kMiB, split, true), alone) << split;
      EXPECT_EQ(Offsets(from, 3, 2 * kMiB, split, true), alone) << split;
    }
  }
}

TEST(TwoEndedTest, TheUpperEndMirrorsTheLowerWhichIsPlainBestFit) {
  for (const char* split : {"split=exact", "split=classic"}) {
    EXPECT_EQ(Offsets(End::kUpper, 1, 64 * kMiB, split, false), Offsets(End::kLower, 2, 64 * kMiB, split, false));
  }
  EXPECT_EQ(Offsets(End::kLower, 1, 64 * kMiB, "", true),
            Offsets(End::kLower, 0, 64 * kMiB, "two_ended=false,growth=fixed", true));
}

TEST(TwoEndedTest, AnOwnHoleComesBeforeASmallerGap) {
  TwoEnded ends(10 * kKiB);
  void* const hole = Must(ends.pool->Allocate(8 * kKiB, kUpper));
  Must(ends.pool->Allocate(kKiB, kUpper));
  ASSERT_OK(ends.pool->Deallocate(hole));
  EXPECT_EQ(AddressOf(Must(ends.pool->Allocate(kKiB, kUpper))), ends.end - kKiB);
}

TEST(TwoEndedTest, AFreeBesideTheGapRejoinsItWithTheHolesBehind) {
  TwoEnded ends(3 * kMiB);
  for (const End from : {End::kLower, End::kUpper, End::kLower}) {
    const AllocateOptions other = {.end = from == End::kLower ? End::kUpper : End::kLower};
    std::vector<void*> blocks(3);
    for (void*& block : blocks) block = Must(ends.pool->Allocate(kMiB, {.end = from}));
    ASSERT_OK(ends.pool->Deallocate(blocks[1]));
    EXPECT_FALSE(ends.pool->Allocate(1, other).ok());
    ASSERT_OK(ends.pool->Deallocate(blocks[2]));
    ASSERT_OK(ends.pool->Deallocate(Must(ends.pool->Allocate(2 * kMiB, other))));
    ASSERT_OK(ends.pool->Deallocate(blocks[0]));
    EXPECT_EQ(ends.pool->GetStats().largest_free_block_bytes, 3 * kMiB);
    ASSERT_OK(ends.pool->Validate());
    EXPECT_EQ(Must(ends.pool->Trim()), 3 * kMiB);
  }
}

TEST(TwoEndedTest, AFailureBesideTheOtherEndsHoleSaysSo) {
  TwoEnded ends(10 * kMiB);
  void* const hole = Must(ends.pool->Allocate(8 * kMiB));
  Must(ends.pool->Allocate(kMiB));
  ASSERT_OK(ends.pool->Deallocate(hole));
  const std::string message = MessageOf(ends.pool->Allocate(2 * kMiB, kUpper));
  EXPECT_THAT(message, HasSubstr("(fragmented)"));
  EXPECT_THAT(message,
              HasSubstr("the upper end may use only its own holes and the gap, of which the largest is 1 MiB"));
}

TEST(TwoEndedTest, AStreamReusesOnlyItsOwnEndsFrees) {
  TwoEnded ends(4 * kMiB);
  const Stream stream = Stream::FromHandle(1);
  void* const low = Must(ends.pool->Allocate(kMiB, stream));
  ASSERT_OK(ends.pool->Deallocate(low, stream));
  void* const high = Must(ends.pool->Allocate(kMiB, stream, kUpper));
  EXPECT_EQ(AddressOf(high), ends.end - kMiB);
  ASSERT_OK(ends.pool->Deallocate(high, stream));
  // Each joins its own pending free to the gap.
  EXPECT_EQ(AddressOf(Must(ends.pool->Allocate(2 * kMiB, stream, kUpper))), ends.end - 2 * kMiB);
  EXPECT_EQ(Must(ends.pool->Allocate(2 * kMiB, stream)), low);
  EXPECT_OK(ends.pool->Validate());
}

TEST(TwoEndedTest, TheEndsNeverCrossUnderPressureFromStreams) {
  TwoEnded ends(64 * kKiB);
  std::mt19937_64 random(7);
  std::map<void*, End> live;
  for (int step = 0; step < 5000; ++step) {
    const Stream stream = Stream::FromHandle(random() % 3);
    const AllocateOptions options = {
        .alignment = size_t{256} << random() % 3, .may_fail = true, .end = static_cast<End>(random() % 2)};
    const size_t bytes = 1 + random() % (8 * kKiB);
    if (!live.empty() && random() % 2 == 0) {
      void* const block = live.extract(std::next(live.begin(), random() % live.size())).key();
      ASSERT_OK(random() % 4 == 0 ? ends.pool->Deallocate(block) : ends.pool->Deallocate(block, stream));
    } else if (const auto block = random() % 4 == 0 ? ends.pool->Allocate(bytes, options)
                                                    : ends.pool->Allocate(bytes, stream, options);
               block.ok()) {
      live[*block] = options.end;
    }
    ASSERT_OK(ends.pool->Validate());
    ASSERT_TRUE(
        std::is_sorted(live.begin(), live.end(), [](const auto& a, const auto& b) { return a.second < b.second; }));
  }
  for (const auto& [block, from] : live) ASSERT_OK(ends.pool->Deallocate(block, Stream::FromHandle(1)));
  EXPECT_OK(ends.pool->Allocate(64 * kKiB, kUpper).status());
}

TEST(TwoEndedTest, OtherPoolsRefuseTheUpperEnd) {
  const auto plain = MakeQuiet("backing=simulated,growth=fixed,limit=1MiB");
  EXPECT_THAT(MessageOf(plain->Allocate(1, kUpper)), HasSubstr("two_ended"));
  EXPECT_THAT(MessageOf(plain->Allocate(1, Stream(), kUpper)), HasSubstr("two_ended"));
  EXPECT_THAT(MessageOf(BfcAllocator::Create("two_ended=true,growth=paged")),
              HasSubstr("needs growth=fixed, not paged"));
}

TEST(TwoEndedTest, FromC) {
  TwoEnded ends(kMiB);
  bfc_request request = {.struct_size = sizeof(request), .bytes = 1000, .upper_end = 1};
  EXPECT_EQ(AddressOf(bfc_allocate_request(ends.pool->handle(), &request)), ends.end - 1024);
  // An older, shorter struct has no such member.
  request.struct_size = offsetof(bfc_request, upper_end);
  EXPECT_EQ(AddressOf(bfc_allocate_request(ends.pool->handle(), &request)), ends.start);
  request.struct_size = 0;
  EXPECT_EQ(bfc_allocate_request(ends.pool->handle(), &request), nullptr);
  EXPECT_EQ(bfc_last_error_code(), BFC_ERROR_INVALID);
}

}  // namespace
}  // namespace bfc
