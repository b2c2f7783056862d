// Labels are reclaimed once nothing uses them, and never before.
#include <atomic>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "bfc/bfc.h"
#include "tests/support/test_util.h"

namespace bfc {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Enough for many sweeps of a small table.
constexpr int kManyLabels = 60'000;

std::string NewName() {
  static std::atomic<uint64_t> serial = 0;
  return "a name that is used once, " + std::to_string(serial++);
}

void MakeGarbage(int labels = kManyLabels) {
  for (int i = 0; i < labels; ++i) const ScopedLabel label(NewName());
}

void* TakeAs(BfcAllocator& allocator, const std::string& name) {
  const ScopedLabel label(name);
  return Must(allocator.Allocate(256));
}

std::vector<std::string> Owners(const BfcAllocator& allocator) {
  const proto::MemoryDump dump = allocator.RecordMemoryMap();
  std::vector<std::string> owners;
  for (const proto::MemChunk& chunk : dump.chunk()) {
    if (chunk.in_use()) owners.push_back(chunk.op_name());
  }
  return owners;
}

class Labels : public testing::Test {
 protected:
  // A process's first labels are never reclaimed, and would prove nothing.
  static void SetUpTestSuite() { MakeGarbage(); }

  uint64_t Bookkeeping() const { return pool_->GetStats().bookkeeping_bytes; }

  const std::unique_ptr<BfcAllocator> pool_ = MakeQuiet("backing=simulated,limit=1GiB,trace_events=64");
};

TEST_F(Labels, MillionsOfThemStillNameTheirBlocksInLittleMemory) {
  TakeAs(*pool_, "first");
  for (int i = 0; i < 2'000'000; ++i) {
    bfc_push_label(NewName().c_str());
    bfc_free(pool_->handle(), bfc_allocate(pool_->handle(), 256, 0));
    bfc_pop_label();
  }
  TakeAs(*pool_, "last");
  EXPECT_THAT(Owners(*pool_), ElementsAre("first", "last"));
  EXPECT_LT(Bookkeeping(), 4 * kMiB);
}

TEST_F(Labels, ThoseGivenAsTextAreCountedAndTheirMemoryComesBack) {
  const uint64_t before = Bookkeeping();
  std::vector<std::optional<ScopedLabel>> scopes(8000);
  for (size_t i = 0; i < scopes.size(); ++i) {
    const std::string name = NewName() + std::string(900, 'x');
    i % 2 == 0 ? scopes[i].emplace(name) : scopes[i].emplace(name, i);
  }
  EXPECT_GT(Bookkeeping(), before + 6 * kMiB);
  while (!scopes.empty()) scopes.pop_back();
  MakeGarbage();
  EXPECT_LT(Bookkeeping(), before + 3 * kMiB);
}

TEST_F(Labels, ObjectsScopesAndTextOutlastSweeps) {
  const std::atomic<Label> shared(Label("kept in an atomic"));
  // The end of a scope must not take the name from the object.
  {
    const ScopedLabel earlier(shared.load());
  }
  const std::string_view text = Label("text that was asked for").name();
  const ScopedLabel outer("outer");
  {
    const ScopedLabel inner("inner");
    MakeGarbage();
    Must(pool_->Allocate(256));
  }
  Must(pool_->Allocate(256));
  const ScopedLabel last(shared.load());
  Must(pool_->Allocate(256));
  EXPECT_THAT(Owners(*pool_), ElementsAre("inner", "outer", "kept in an atomic"));
  EXPECT_EQ(text, "text that was asked for");
}

TEST_F(Labels, AScopeThatEndsOutOfTurnLeavesItsNameIntact) {
  std::thread([this] {
    std::optional<ScopedLabel> first("ended first");
    std::optional<ScopedLabel> second("ended second");
    first.reset();
    MakeGarbage();
    second.reset();
    Must(pool_->Allocate(256));
  }).join();
  EXPECT_THAT(Owners(*pool_), ElementsAre("ended first"));
}

TEST_F(Labels, BlocksKeepTheirsInEveryPoolWithAndWithoutStacks) {
  const auto sampled = MakeQuiet("backing=simulated,limit=1GiB,stacks=1");
  std::vector<std::string> names;
  for (int i = 0; i < 3000; ++i) {
    names.push_back(NewName());
    TakeAs(*pool_, names.back());
    TakeAs(*sampled, names.back());
    for (int j = 0; j < 20; ++j) ASSERT_OK(sampled->Deallocate(TakeAs(*sampled, NewName())));
    // A pool may come and go in the middle of a sweep.
    if (i % 3 == 0) MakeQuiet("backing=simulated,history=0");
  }
  EXPECT_EQ(Owners(*pool_), names);
  EXPECT_EQ(Owners(*sampled), names);
  EXPECT_LT(Bookkeeping(), 16 * kMiB);
}

TEST_F(Labels, ARequestKeepsItsStackWhileItWaits) {
  Hooks hooks;
  hooks.on_pressure = [](size_t) { return MakeGarbage(), false; };
  const auto sampled = MakeQuiet("backing=simulated,limit=2MiB,stacks=1,trace_events=64", hooks);
  TakeAs(*sampled, "holder");
  ASSERT_OK(sampled->StartTrace({}));
  {
    const ScopedLabel label("the waiting request");
    EXPECT_FALSE(sampled->Allocate(2 * kMiB).ok());
  }
  EXPECT_THAT(Must(sampled->StopTrace()).SerializeAsString(), HasSubstr("the waiting request"));
}

TEST_F(Labels, ARunningTraceKeepsThoseOfItsEvents) {
  proto::TraceOpts with_scopes;
  with_scopes.set_use_kernel_profiler(true);
  ASSERT_OK(pool_->StartTrace({}));
  ASSERT_OK(pool_->Deallocate(TakeAs(*pool_, "a freed block")));
  {
    const ScopedLabel label("a failure");
    EXPECT_FALSE(pool_->Allocate(2 * kGiB).ok());
  }
  MakeGarbage();
  EXPECT_THAT(Must(pool_->StopTrace()).SerializeAsString(),
              testing::AllOf(HasSubstr("a freed block"), HasSubstr("a failure")));

  ASSERT_OK(pool_->StartTrace(with_scopes));
  {
    const ScopedLabel label("only a scope");
  }
  MakeGarbage();
  EXPECT_NE(Must(pool_->StopTrace()).SerializeAsString().find("only a scope"), std::string::npos);
}

TEST_F(Labels, ABlockInQuarantineKeepsItsOwn) {
  const auto checked = MakeQuiet("limit=8MiB,debug=true");
  void* const block = TakeAs(*checked, "quarantined");
  ASSERT_OK(checked->Deallocate(block));
  MakeGarbage();
  EXPECT_THAT(MessageOf(checked->Deallocate(block)), HasSubstr("labelled \"quarantined\""));
}

TEST_F(Labels, DumpsNameEveryBlockWhileOtherThreadsSweep) {
  // A block's step is the number in its name. Names come round again, so some are revived during a sweep.
  const auto name_of = [](uint64_t step) { return "request number " + std::to_string(step); };
  std::atomic<int> running = 3;
  std::vector<std::thread> threads(3);
  for (uint64_t index = 0; index < threads.size(); ++index) {
    threads[index] = std::thread([&, index] {
      std::vector<void*> blocks(700);
      for (uint64_t i = 0; i < 100'000; ++i) {
        const uint64_t step = index * 30'000 + i % 50'000;
        const ScopedLabel label(name_of(step), step);
        void*& block = blocks[i % blocks.size()];
        EXPECT_OK(pool_->Deallocate(block));
        block = Must(pool_->Allocate(256));
      }
      --running;
    });
  }
  uint64_t wrong = 0;
  while (running != 0) {
    const proto::MemoryDump dump = pool_->RecordMemoryMap();
    for (const proto::MemChunk& chunk : dump.chunk()) {
      if (chunk.in_use() && chunk.op_name() != name_of(chunk.step_id())) ++wrong;
    }
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace bfc
