#include "allocator/base/spin_lock.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace bfc {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

constexpr microseconds kTurn(100);
constexpr microseconds kLongestNap(1000);

// By the clock, since a pause lasts ten times as long on some processors as on others.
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
  // Long enough for a busy holder to get over the cache miss that the mark costs it.
  constexpr nanoseconds kIdle(200);
  uint32_t seen = kFree;
  if (!state_.compare_exchange_strong(seen, kWatched, std::memory_order_relaxed) && seen == kHeld) return false;
  Spin(kIdle);
  seen = kWatched;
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

void SpinLock::StandBack() {
  for (int turns = 0; turns < 2 * kLongestNap / kTurn; ++turns) {
    std::this_thread::sleep_for(kTurn);
    if (!starving_.load(std::memory_order_relaxed)) return;
  }
  // A waiter that is still there will say so again. After a fork there is none.
  starving_.store(false, std::memory_order_relaxed);
}

void SpinLock::LetWaitersIn() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // Longer than the gap between a spinning waiter's looks.
  constexpr microseconds kLongestWait(30);
  if (waiters_.load(std::memory_order_relaxed) == 0) return;
  Release();
  const Clock::time_point end = Clock::now() + kLongestWait;
  while (waiters_.load(std::memory_order_relaxed) != 0 && Clock::now() < end) Spin(nanoseconds(100));
  // They have had their turn. Waiting politely behind a busy thread would make the long job far longer.
  if (!TryAcquireEagerly()) Acquire();
}

void SpinLock::AcquireContended() {
  constexpr nanoseconds kFirstLook(100);

  // A lone waiter sits out its turn awake. In a crowd, every other waiter gets a turn first, and a
  // thread that woke to find both cores spinning would push the holder off its own.
  const bool is_lone = waiters_.fetch_add(1, std::memory_order_relaxed) == 0;
  const microseconds last_look(is_lone ? 20 : 2);
  bool acquired = false;
  // Each look costs the holder a cache miss, so they are few and ever further apart.
  for (nanoseconds delay = kFirstLook; !acquired && delay <= last_look; delay *= 2) {
    Spin(delay);
    acquired = TryAcquireIfIdle();
  }
  // Long enough to outlast an interrupt on the holder's core, which is shorter than the shortest nap.
  for (const Clock::time_point end = Clock::now() + kTurn / 2; !acquired && is_lone && Clock::now() < end;) {
    acquired = TryAcquireEagerly();
  }
  for (bool starving = false; !acquired; starving = true) {
    if (starving) starving_.store(true, std::memory_order_relaxed);
    std::this_thread::sleep_for(std::min(kTurn * waiters_.load(std::memory_order_relaxed), kLongestNap));
    acquired = TryAcquireEagerly();
    if (acquired && starving) starving_.store(false, std::memory_order_relaxed);
  }
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace bfc
