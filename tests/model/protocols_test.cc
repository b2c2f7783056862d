// The rings' and the lock's real code, under every schedule and every value that a load may see.
// Each check is then run again with each of the code's orderings taken out, and must fail.
#include <cstdio>
#include <set>

#include "gtest/gtest.h"
#include "tests/model/shims.h"

// clang-format off: these must follow the shims.
#include "allocator/base/spin_lock.cc"  // NOLINT(bugprone-suspicious-include)
#include "allocator/history/event_ring.h"
#include "allocator/history/snapshot_ring.h"
// clang-format on

namespace bfc {
namespace {

using model::Expect;
using model::RunThreads;

struct Case {
  void (*program)();
  model::Settings bounds;
};

void CheckAndSeedFaults(const std::vector<Case>& cases) {
  std::set<std::string> orderings;
  for (const auto& [program, bounds] : cases) {
    const model::Outcome outcome = model::Check(program, bounds);
    ASSERT_EQ(outcome.failure, "");
    orderings.insert(outcome.orderings.begin(), outcome.orderings.end());
    std::printf("%lu executions\n", outcome.executions);
  }
  ASSERT_FALSE(orderings.empty());
  for (const std::string& ordering : orderings) {
    std::string failure;
    for (const auto& [program, bounds] : cases) {
      if (failure.empty()) failure = model::Check(program, {bounds.preemptions, bounds.turns, ordering}).failure;
    }
    EXPECT_NE(failure, "") << "nothing fails without the ordering in " << ordering;
    std::printf("without %s: %s\n", ordering.c_str(), failure.substr(0, failure.find('\n')).c_str());
  }
}

// One thread stores 1 to two variables in turn. What another then sees of the second and the first.
std::set<int> ResultsOfAMessage(std::memory_order store, std::memory_order load) {
  std::set<int> results;
  const model::Outcome outcome = model::Check([&] {
    std::atomic<int> first;
    std::atomic<int> second;
    const auto receive = [&] {
      const int flag = second.load(load);
      results.insert(10 * flag + first.load(std::memory_order_relaxed));
    };
    RunThreads({[&] { first.store(1, std::memory_order_relaxed), second.store(1, store); }, receive});
  });
  EXPECT_EQ(outcome.failure, "");
  return results;
}

TEST(Checker, FindsWhatTheMemoryModelAllowsAndNoMore) {
  EXPECT_EQ(ResultsOfAMessage(std::memory_order_release, std::memory_order_acquire), (std::set{0, 1, 11}));
  EXPECT_EQ(ResultsOfAMessage(std::memory_order_relaxed, std::memory_order_acquire), (std::set{0, 1, 10, 11}));
  EXPECT_EQ(ResultsOfAMessage(std::memory_order_release, std::memory_order_relaxed), (std::set{0, 1, 10, 11}));
}

TEST(Checker, FindsALostUpdateAndADeadlock) {
  const model::Outcome lost = model::Check([] {
    std::atomic<int> count;
    const auto add = [&] { count.store(count.load(std::memory_order_acquire) + 1, std::memory_order_release); };
    RunThreads({add, add});
    Expect(count.load(std::memory_order_relaxed) == 2, "lost");
  });
  EXPECT_TRUE(lost.failure.starts_with("lost")) << lost.failure;
  const model::Outcome stuck = model::Check([] {
    const std::atomic<int> never;
    RunThreads({[&] {
      while (never.load(std::memory_order_relaxed) == 0) model::Spin();
    }});
  });
  EXPECT_TRUE(stuck.failure.starts_with("a deadlock")) << stuck.failure;
}

// Action N leaves 100 N bytes in use. The writer laps the ring.
template <uint64_t kEntries, uint64_t kBefore, uint64_t kDuring>
void ReadSnapshots() {
  SnapshotRing ring(kEntries);
  ActionCounter actions;
  const auto record = [&](uint64_t first, uint64_t count) {
    for (uint64_t action = first; action < first + count; ++action) {
      ring.Record(action, 100 * action);
      actions.AdvanceTo(action);
    }
  };
  const auto read = [&] {
    const uint64_t last = actions.count();
    const History history = ring.Read(last, actions);
    uint64_t action = history.overwritten;
    for (const Snapshot& snapshot : history.snapshots) {
      ++action;
      Expect(snapshot.action_count == action && snapshot.bytes_in_use == 100 * action, "another action's entry");
    }
    Expect(action == last, "an entry is neither given nor counted as overwritten");
    return history.snapshots.size();
  };
  record(1, kBefore);
  RunThreads({[&] { record(kBefore + 1, kDuring); }, read});
  Expect(read() == kEntries, "a quiet ring has dropped an entry");
}

TEST(Protocols, SnapshotRing) { CheckAndSeedFaults({{ReadSnapshots<1, 0, 3>}, {ReadSnapshots<3, 3, 2>}}); }

struct Pair {
  uint64_t first;
  uint64_t second;
};

void ReadEventsOfOneWriter() {
  EventRing<Pair> ring;
  Expect(ring.Open(1), "no memory");
  const auto get = [&](uint64_t number) {
    Pair entry = {};
    const bool found = ring.Get(number, entry);
    Expect(!found || (entry.first == number && entry.second == number), "a torn entry");
    return found;
  };
  RunThreads({[&] { ring.Put(1, {1, 1}), ring.Put(2, {2, 2}); }, [&] { get(1); }});
  Expect(!get(1) && get(2), "a quiet ring lacks its latest entry");
}

// Two writers contend for one slot.
template <bool kReadsMeanwhile>
void ReadEventsOfManyWriters() {
  EventRing<Pair> ring;
  Expect(ring.Open(1), "no memory");
  const auto read = [&] {
    uint64_t lost = 0;
    const std::vector<Pair> entries = ring.Since(0, lost);
    for (const Pair& entry : entries) Expect(entry.first != 0 && entry.first == entry.second, "a torn entry");
    return entries.size() + lost;
  };
  RunThreads({[&] { ring.Append({1, 1}); }, [&] { ring.Append({2, 2}); }, [&] { kReadsMeanwhile ? read() : 0; }});
  Expect(read() == 2, "an entry is neither given nor counted as lost");
}

TEST(Protocols, EventRing) {
  CheckAndSeedFaults(
      {{ReadEventsOfOneWriter}, {ReadEventsOfManyWriters<false>}, {ReadEventsOfManyWriters<true>, {.preemptions = 3}}});
}

// Two threads take the lock twice each, or else once each while a third only tries.
template <int kThreads>
void TakeTurns() {
  SpinLock lock;
  const int guarded = 0;
  const auto tries = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!lock.TryAcquire()) return;
    model::Touch(&guarded);
    lock.Release();
  };
  const auto waits = [&] {
    const SpinLockHolder hold(lock);
    model::Touch(&guarded);
  };
  const auto comes_back = [&] { waits(), waits(); };
  kThreads == 2 ? RunThreads({comes_back, comes_back}) : RunThreads({tries, waits, waits});
  Expect(lock.TryAcquire(), "the lock was left held");
}

TEST(Protocols, SpinLock) {
  CheckAndSeedFaults({{TakeTurns<2>, {.preemptions = 4, .turns = 2}}, {TakeTurns<3>, {.preemptions = 3, .turns = 1}}});
}

}  // namespace
}  // namespace bfc
