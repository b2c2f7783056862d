// The option debug: guard bytes after every block, and a filled quarantine for freed ones.
//
// A block in quarantine is free in the statistics and claimed in the heap. Memory is touched only
// when no work can be: a free on a stream waits for the device, and blocks that a graph or a counter
// holds go unfilled. Thread-safe. Its lock comes before all of the pool's.
#ifndef BFC_ALLOCATOR_DEBUGGER_H_
#define BFC_ALLOCATOR_DEBUGGER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>

#include "absl/status/statusor.h"
#include "allocator/config.h"
#include "allocator/pool_state.h"
#include "allocator/stream_order.h"

namespace bfc {

class Debugger {
 public:
  // To be added to every request's size.
  static constexpr uint64_t kLeastGuard = kUnit;

  Debugger(PoolState& state, const Config& config, StreamOrder& streams)
      : state_(state), config_(config), streams_(streams) {}

  // Writes the guard of a block that has just been allocated, if it can.
  void Guard(uint64_t address);
  // Checks the block's guard, and frees it into the quarantine. False leaves it to an ordinary free.
  absl::StatusOr<bool> Quarantine(uint64_t address, std::optional<Stream> stream);
  // Checks and releases all that is in quarantine.
  void Flush();
  // Flushes, and keeps the quarantine empty for as long as it exists.
  class YieldLock {
   public:
    explicit YieldLock(Debugger& debugger);
    ~YieldLock() { --debugger_.pauses_; }

    YieldLock(const YieldLock&) = delete;
    YieldLock& operator=(const YieldLock&) = delete;

   private:
    Debugger& debugger_;
  };
  // Checks every guard and the whole quarantine.
  absl::Status CheckAll();
  // The first damage that any call has found since the last time. All of it is printed when it is found.
  absl::Status TakeDamage();

  SpinLock& lock() { return lock_; }

 private:
  // A block as it was while live.
  struct Block {
    Place place;
    uint64_t requested = 0;
    HeldLabel label;  // Held, since a block in quarantine is no longer live.
  };

  // Needs the allocation lock.
  Block Describe(ChunkRef ref) const;
  bool IsUsedByGraph(const Chunk& chunk) const;

  // These need the debugger's lock.
  absl::Status NotLive(uint64_t address) const;
  absl::Status Fill(AddressRange range, uint8_t value);
  absl::Status Check(const Block& block, AddressRange range, uint8_t value, const char* what);
  absl::Status CheckGuard(const Block& block);
  absl::Status CheckFill(const Block& block);
  void ReleaseOldest(bool checked);
  void ReleaseAll();

  PoolState& state_;
  const Config& config_;
  StreamOrder& streams_;

  std::atomic<uint32_t> pauses_ = 0;
  SpinLock lock_;
  std::deque<Block> quarantine_;  // Oldest first.
  uint64_t quarantined_bytes_ = 0;
  absl::Status damage_;
  uint64_t logs_ = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DEBUGGER_H_
