// SpinLock on real threads, and the guards that run around a fork and at exit. tests/model checks the lock's orderings.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "allocator/base/exit_guard.h"
#include "allocator/base/fork_guard.h"
#include "allocator/base/spin_lock.h"
#include "gtest/gtest.h"

namespace bfc {
namespace {

bool IsFree(SpinLock& lock) {
  if (!lock.TryAcquire()) return false;
  lock.Release();
  return true;
}

TEST(SpinLock, LetWaitersInGivesAnotherThreadTheLock) {
  SpinLock lock;
  bool has_had_it = false;
  lock.Acquire();
  const std::jthread other([&] {
    SpinLockHolder hold(lock);
    has_had_it = true;
  });
  while (!has_had_it) lock.LetWaitersIn();
  EXPECT_FALSE(IsFree(lock)) << "the caller has it again";
  lock.Release();
}

#ifndef NDEBUG
TEST(SpinLockDeathTest, AssertHeldPassesOnlyWhileItIsHeld) {
  SpinLock lock;
  {
    const SpinLockHolder hold(lock);
    lock.AssertHeld();
  }
  EXPECT_DEATH(lock.AssertHeld(), "kHeld");
}
#endif

TEST(ForkGuard, NewerGuardsPrepareFirstAndFinishLast) {
  std::string calls;
  const auto make = [&](std::optional<ForkGuard>& guard, const char* name) {
    guard.emplace([&calls, name] { calls.append("<").append(name); },
                  [&calls, name](bool in_child) { calls.append(name).append(in_child ? "!" : ">"); });
  };
  std::optional<ForkGuard> older;
  std::optional<ForkGuard> gone;
  std::optional<ForkGuard> newer;
  make(older, "a");
  make(gone, "b");
  make(newer, "c");
  gone.reset();
  const pid_t child = fork();
  // This takes the registry's lock, so it hangs in a process that has not released that.
  newer.reset();
  if (child == 0) _exit(calls == "<c<aa!c!" ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(calls, "<c<aa>c>");
}

TEST(ExitGuardDeathTest, RunsOnlyIfItStillLivesInTheProcessThatMadeIt) {
  const ExitGuard inherited([] { std::fputs("inherited", stderr); });
  const auto exit_with_guards = [] {
    const ExitGuard living([] { std::fputs("living", stderr); });
    {
      const ExitGuard destroyed([] { std::fputs("destroyed", stderr); });
    }
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_guards(), testing::ExitedWithCode(0), "^living$");
}

}  // namespace
}  // namespace bfc
