#include "allocator/base/spin_lock.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace bfc {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

// About how long a busy thread may keep the lock to itself while others wait.
constexpr microseconds kTurn(100);
constexpr microseconds kLongestSleep(1000);

// Watches the clock rather than counting, since a PAUSE instruction lasts ten times as long on some processors as on
// others.
void Spin(nanoseconds time) {
  for (const Clock::time_point end = Clock::now() + time; Clock::now() < end;) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
}

}  // namespace

bool SpinLock::TryAcquireIfIdle() {
  // Writing kFreeAndWatched costs a busy holder a cache miss. This is long enough for it to get over that and be back.
  constexpr nanoseconds kIdle(200);
  uint32_t seen = kFree;
  if (!state_.compare_exchange_strong(seen, kFreeAndWatched, std::memory_order_relaxed) && seen == kHeld) return false;
  Spin(kIdle);
  seen = kFreeAndWatched;
  return state_.compare_exchange_strong(seen, kHeld, std::memory_order_acquire, std::memory_order_relaxed);
}

bool SpinLock::TryAcquireEagerly() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  constexpr int kTries = 32;
  for (int i = 0; i < kTries; ++i) {
    if (state_.load(std::memory_order_relaxed) != kHeld && TryAcquire()) return true;
    Spin(nanoseconds(50));
  }
  return false;
}

void SpinLock::WaitWhileStarving() {
  for (int turns = 0; turns < 2 * kLongestSleep / kTurn; ++turns) {
    std::this_thread::sleep_for(kTurn);
    if (!starving_.load(std::memory_order_relaxed)) return;
  }
  // The mark may be stale, as in a forked child, where its waiter does not exist. A real waiter will set it again.
  starving_.store(false, std::memory_order_relaxed);
}

void SpinLock::LetWaitersIn() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // Longer than the interval between a spinning waiter's checks, so that such a waiter finds the lock free.
  constexpr microseconds kLongestWait(30);
  AssertHeld();
  if (waiters_.load(std::memory_order_relaxed) == 0) return;
  Release();
  const Clock::time_point end = Clock::now() + kLongestWait;
  while (waiters_.load(std::memory_order_relaxed) != 0 && Clock::now() < end) Spin(nanoseconds(100));
  // The waiters have had their chance. Leaving a busy one alone for a whole turn would make the long job far longer.
  if (!TryAcquireEagerly()) Acquire();
}

void SpinLock::AcquireContended() {
  constexpr nanoseconds kFirstDelay(100);

  // A lone waiter is next, so it waits awake. One of several goes to sleep soon: the others have their turns first, and
  // if waiters kept every core spinning, a thread that woke up would displace the holder.
  const bool is_lone = waiters_.fetch_add(1, std::memory_order_relaxed) == 0;
  const microseconds last_delay(is_lone ? 20 : 2);
  bool acquired = false;
  // Step 1. Each check costs the holder a cache miss, so they are few and ever further apart.
  for (nanoseconds delay = kFirstDelay; !acquired && delay <= last_delay; delay *= 2) {
    Spin(delay);
    acquired = TryAcquireIfIdle();
  }
  // Step 2. It outlasts an interrupt on the holder's core, which is over sooner than the shortest sleep would be.
  for (const Clock::time_point end = Clock::now() + kTurn / 2; !acquired && is_lone && Clock::now() < end;) {
    acquired = TryAcquireEagerly();
  }
  // Steps 3 and 4.
  for (bool starving = false; !acquired; starving = true) {
    if (starving) starving_.store(true, std::memory_order_relaxed);
    std::this_thread::sleep_for(std::min(kTurn * waiters_.load(std::memory_order_relaxed), kLongestSleep));
    acquired = TryAcquireEagerly();
    if (acquired && starving) starving_.store(false, std::memory_order_relaxed);
  }
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace bfc
