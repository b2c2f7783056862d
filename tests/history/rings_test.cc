// What the two rings keep and drop. tests/model checks them under every interleaving.
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "allocator/history/event_ring.h"
#include "allocator/history/snapshot_ring.h"
#include "gtest/gtest.h"

namespace bfc {
namespace {

TEST(SnapshotRing, AReaderNeverSeesAnEntryOfAnotherAction) {
  for (const uint64_t entries : {0, 1, 7, 8}) {
    SnapshotRing ring(entries);
    ActionCounter actions;
    std::atomic<bool> writing = true;
    std::thread writer([&] {
      for (uint64_t action = 1; action <= 300'000; ++action) {
        ring.Record(action, action * 3);
        actions.AdvanceTo(action);
      }
      writing = false;
    });
    while (writing && !HasFailure()) {
      const uint64_t last = actions.count();
      const History history = ring.Read(last, actions);
      EXPECT_EQ(history.overwritten + history.snapshots.size(), last);
      for (const Snapshot& snapshot : history.snapshots) EXPECT_EQ(snapshot.bytes_in_use, snapshot.action_count * 3);
    }
    writer.join();
    EXPECT_EQ(ring.Read(actions.count(), actions).snapshots.size(), entries);
  }
}

TEST(SnapshotRing, DropsWhatWasOverwrittenSinceTheReadBegan) {
  SnapshotRing ring(7);
  ActionCounter actions;
  for (int i = 0; i < 10; ++i) {
    ring.Record(i + 1, i);
    actions.AdvanceTo(i + 1);
  }
  const History history = ring.Read(7, actions);
  EXPECT_EQ(history.overwritten, 3);
  EXPECT_EQ(history.snapshots.size(), 4);
}

TEST(EventRing, KeepsTheNewestEntriesAndCountsTheRestAsLost) {
  EventRing<uint64_t> ring;
  ASSERT_TRUE(ring.Open(3));
  for (uint64_t number = 1; number <= 7; ++number) ring.Append(10 * number);
  uint64_t lost = 0;
  EXPECT_EQ(ring.Since(5, lost), (std::vector<uint64_t>{60, 70}));
  EXPECT_EQ(lost, 0);
  EXPECT_EQ(ring.Since(1, lost), (std::vector<uint64_t>{40, 50, 60, 70}));
  EXPECT_EQ(lost, 2);
}

#ifndef NDEBUG
TEST(RingDeathTest, MisuseIsAsserted) {
  EXPECT_DEATH(ActionCounter().AdvanceTo(2), "action == next");
  EXPECT_DEATH(SnapshotRing(4).Read(1, ActionCounter()), "last < actions");
  EXPECT_DEATH(EventRing<uint64_t>().Append(1), "nullptr");
}
#endif

}  // namespace
}  // namespace bfc
