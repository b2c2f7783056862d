// BfcAllocator: exact best fit with immediate coalescing, over host or CUDA memory.
//
// Every method may be called from any thread at any time. Misuse is an error that changes nothing.
// Running out of memory is absl::StatusCode::kResourceExhausted, with the diagnosis as its message.
// With the option debug, Deallocate and Validate give kDataLoss for damaged memory; the free is still done.
#ifndef BFC_ALLOCATOR_H_
#define BFC_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bfc/backing.h"
#include "bfc/counter_timeline.h"
#include "bfc/hooks.h"
#include "bfc/label.h"
#include "bfc/options.h"
#include "bfc/stats.h"
#include "bfc/timeline.h"
#include "bfc/verdict.h"

// libbfc.so is built without protobuf.
#ifndef BFC_INTERNAL_NO_PROTOBUF
#include "bfc/proto/memory_dump.pb.h"
#include "bfc/proto/trace_opts.pb.h"
#include "bfc/proto/xplane.pb.h"
#endif

struct bfc_allocator;

namespace bfc {
namespace proto {
class MemoryDump;
class TraceOpts;
class XSpace;
}  // namespace proto

class Pool;

// Of a pool with the option two_ended. Every other pool has only a lower end.
enum class End { kLower, kUpper };

struct AllocateOptions {
  // Any power of two. Blocks are never aligned to less than 256, and 0 means that.
  size_t alignment = kMinAlignment;
  // The caller has a way to do without. A failure then returns at once: no retry, callback, log or dump.
  bool may_fail = false;
  End end = End::kLower;
};

class BfcAllocator {
 public:
  static absl::StatusOr<std::unique_ptr<BfcAllocator>> Create(const Options& options, Hooks hooks = {});
  // Takes the options as "key=value,key=value".
  static absl::StatusOr<std::unique_ptr<BfcAllocator>> Create(std::string_view options, Hooks hooks = {});

  // The allocator that the whole process shares for a CUDA ordinal or kHost: bfc_default_allocator's.
  // The first call makes it from BFC_OPTIONS. It is never destroyed.
  static constexpr int kHost = -1;
  static absl::StatusOr<BfcAllocator*> Default(int device);
  // Gives it options, over those of BFC_OPTIONS. An error once it has been made.
  static absl::Status ConfigureDefault(int device, const Options& options);

  // Waits for the work that may touch the pool, then gives everything back, blocks still in use included.
  // Those are listed by owner on standard error, unless max_logs is 0.
  ~BfcAllocator();

  BfcAllocator(const BfcAllocator&) = delete;
  BfcAllocator& operator=(const BfcAllocator&) = delete;

  // Returns memory that nothing else is using. 0 bytes gives null.
  absl::StatusOr<void*> Allocate(size_t bytes, AllocateOptions options = {});
  // Always inlined, so that call stacks start in the caller.
  [[gnu::always_inline]] absl::StatusOr<void*> Allocate(size_t bytes, size_t alignment) {
    return Allocate(bytes, AllocateOptions{.alignment = alignment});
  }
  // The caller's work on the block must be finished, apart from that named by RecordStream. Accepts null.
  absl::Status Deallocate(void* block);

  // Returns memory for work queued on `stream` from now on.
  absl::StatusOr<void*> Allocate(size_t bytes, Stream stream, AllocateOptions options = {});
  // Frees the block after the work queued on `stream` so far. That stream can reuse it at once.
  absl::Status Deallocate(void* block, Stream stream);
  // The block is used on `stream` too, so its free also waits for that stream's work up to the free.
  // Until then, the stream must not be destroyed without ForgetStream.
  absl::Status RecordStream(const void* block, Stream stream);
  // Promises that the stream is not destroyed before ForgetStream, which spares an event per free.
  absl::Status KeepStream(Stream stream);
  absl::Status ForgetStream(Stream stream);

  // These take the start of a block in use.
  absl::StatusOr<size_t> RequestedSize(const void* block) const;
  absl::StatusOr<size_t> AllocatedSize(const void* block) const;
  // Counts from 1, and is never repeated.
  absl::StatusOr<uint64_t> AllocationId(const void* block) const;

  // The tag keeps this apart from the symbol that gives programs built with 0.1.0 their shorter Stats.
  [[gnu::abi_tag("v2")]] Stats GetStats() const;
  // Zeroes the counts and lowers the peaks to the present.
  void ClearStats();
  // Reads the snapshot ring. Takes no lock, and never delays an allocation.
  History GetHistory() const;

  // Waits for pending frees, gives idle regions or pages back to the backing, and returns their size.
  // Does nothing while a graph capture that has used this allocator is open.
  absl::StatusOr<size_t> Trim();
  // Keeps the pages or region under a block where they are, even after the block's free, until
  // UnpinPages gets the same address. For memory that is registered with NCCL or exported. Other
  // blocks can still use it. Each pin needs its own unpin.
  absl::Status PinPages(const void* block);
  absl::Status UnpinPages(const void* block);
  // Lets another CUDA device use a paged pool's memory.
  absl::Status GrantPeerAccess(int device);

  proto::MemoryDump RecordMemoryMap() const;
  // The file appears whole or not at all.
  absl::Status DumpMemoryMap(const std::string& path) const;

  // Records allocations, frees and failures until StopTrace. One trace runs at a time.
  absl::Status StartTrace(const proto::TraceOpts& options);
  // Also collects a trace that has stopped by itself.
  absl::StatusOr<proto::XSpace> StopTrace();
  // Writes it to a file that ends in ".pb", or else into an XProf log folder, in a tenth of the
  // memory. If that fails, the trace is kept for another call.
  absl::Status StopTrace(const std::string& path);

  // Recounts all bookkeeping and, with the option debug, checks every guard and every block in quarantine.
  // Slow, and meant for tests.
  absl::Status Validate() const;

  const std::string& name() const;
  // The growth in effect, which the backing decides when the option is empty.
  Growth growth() const;
  // This allocator, for the C interface and the adapters. Not to be given to bfc_destroy.
  bfc_allocator* handle() const { return reinterpret_cast<bfc_allocator*>(pool_); }

 private:
  explicit BfcAllocator(Pool* pool) : pool_(pool) {}

  Pool* const pool_;  // Owned.
};

// The backing that these options name, for a Backing of your own to wrap. Pass the same options to
// Create, which then still orders frees on that backing's streams.
absl::StatusOr<std::shared_ptr<Backing>> MakeBacking(const Options& options);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_H_
