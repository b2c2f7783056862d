// The ways in which one contestant is timed on one trace.
#ifndef BFC_BENCH_PEERS_TIMING_H_
#define BFC_BENCH_PEERS_TIMING_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <latch>
#include <numeric>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

#include "bench/peers/contestant.h"
#include "bench/peers/trace.h"

namespace peers {

using Clock = std::chrono::steady_clock;

struct OutOfRoom : std::runtime_error {
  OutOfRoom() : std::runtime_error("a contestant ran out of memory") {}
};

inline double NanosecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

// CPU time, so that other processes on the machine count for little.
inline double CpuNanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

// Returns nanoseconds per call. An untimed pass comes first, since the last contestant has evicted the CPU's caches.
inline double TimeAlone(const Trace& trace, Contestant& contestant) {
  Slots slots(trace.slots);
  contestant.BeginTurn();
  if (!contestant.Run(trace.workload, slots)) throw OutOfRoom();
  // Reading this clock is a system call, whose cost would blur the ratios of a short trace.
  const size_t passes = 1 + 20'000 / trace.workload.size();
  const double start = CpuNanoseconds();
  for (size_t pass = 0; pass < passes; ++pass) {
    if (!contestant.Run(trace.workload, slots)) throw OutOfRoom();
  }
  return (CpuNanoseconds() - start) / (passes * trace.workload.size());
}

// Threads that each repeat the trace on one pool, and that go on from where they last stopped.
class Crowd {
 public:
  struct Result {
    double nanoseconds;  // Wall-clock time divided by the calls of all threads.
    double least_share;  // The fewest calls that any thread made, divided by the mean.
  };

  Crowd(const Trace& trace, std::unique_ptr<Contestant> contestant, int threads)
      : workload_(trace.workload), contestant_(std::move(contestant)), members_(threads, {Slots(trace.slots)}) {}

  Result Time(std::chrono::milliseconds duration) {
    constexpr size_t kBatch = 64;
    std::atomic<bool> running = true;
    std::vector<double> calls(members_.size());
    const double elapsed = Together(
        [&](size_t index) {
          uint64_t made = 0;
          while (running.load(std::memory_order_relaxed)) made += Step(members_[index], kBatch);
          calls[index] = static_cast<double>(made);
        },
        [&] {
          std::this_thread::sleep_for(duration);
          running = false;
        });
    const double total = std::accumulate(calls.begin(), calls.end(), 0.0);
    return {elapsed / total, *std::min_element(calls.begin(), calls.end()) * calls.size() / total};
  }

  // Adds the time of each of `count` calls by every thread, a reading of the clock included.
  void SampleCalls(size_t count, std::vector<float>& samples) {
    const size_t first = samples.size();
    samples.resize(first + count * members_.size());
    Together(
        [&](size_t index) {
          for (float& sample : std::span(samples).subspan(first + index * count, count)) {
            const Clock::time_point start = Clock::now();
            Step(members_[index], 1);
            sample = static_cast<float>(NanosecondsSince(start));
          }
        },
        [] {});
  }

 private:
  struct alignas(128) Member {
    Slots slots;
    size_t next = 0;
    bool failed = false;
  };

  size_t Step(Member& member, size_t most) {
    // After a failure the slots no longer match the trace, so the thread makes no more calls.
    if (member.failed) return 0;
    const size_t count = std::min(most, workload_.size() - member.next);
    member.failed = !contestant_->Run(workload_.subspan(member.next, count), member.slots);
    member.next = member.next + count == workload_.size() ? 0 : member.next + count;
    return count;
  }

  // Returns the nanoseconds from their common start until the last has finished.
  template <typename Work, typename Meanwhile>
  double Together(Work work, Meanwhile meanwhile) {
    contestant_->BeginTurn();
    std::latch arrived(std::ssize(members_));
    std::latch go(1);
    std::vector<std::jthread> threads;
    threads.reserve(members_.size());
    for (size_t index = 0; index < members_.size(); ++index) {
      threads.emplace_back([&, index] {
        arrived.count_down();
        go.wait();
        work(index);
      });
    }
    arrived.wait();
    const Clock::time_point start = Clock::now();
    go.count_down();
    meanwhile();
    threads.clear();
    const double elapsed = NanosecondsSince(start);
    if (std::ranges::any_of(members_, &Member::failed)) throw OutOfRoom();
    return elapsed;
  }

  std::span<const bfc::Operation> workload_;
  std::unique_ptr<Contestant> contestant_;
  std::vector<Member> members_;
};

}  // namespace peers

#endif  // BFC_BENCH_PEERS_TIMING_H_
