// TensorFlow's own BFCAllocator as a contestant, over addresses with no memory behind them.
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "bench/peers/contestant.h"
#include "xla/tsl/framework/bfc_allocator.h"

namespace peers {
namespace {

class Addresses : public tsl::SubAllocator {
 public:
  explicit Addresses(uint64_t& peak_bytes) : SubAllocator({}, {}), peak_bytes_(peak_bytes) {}

  void* Alloc(size_t /*alignment*/, size_t bytes, size_t* received) override {
    // TensorFlow would go on with a smaller region, and give a figure that depends on the host.
    too_large_ |= held_bytes_ + bytes > LargestTensorFlowPool();
    if (too_large_) return nullptr;
    *received = bytes;
    held_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, held_bytes_);
    return reinterpret_cast<void*>(std::exchange(next_, next_ + bytes));
  }
  void Free(void* /*region*/, size_t bytes) override { held_bytes_ -= bytes; }
  // As on a GPU, where separate regions cannot be joined.
  bool SupportsCoalescing() const override { return false; }

 private:
  uint64_t next_ = uint64_t{1} << 40;
  uint64_t held_bytes_ = 0;
  bool too_large_ = false;
  uint64_t& peak_bytes_;
};

class TensorFlow final : public Contestant {
 public:
  // Garbage collection lets a growing pool give idle regions back before it fails.
  TensorFlow(bool growing, uint64_t limit)
      : allocator_(std::make_unique<Addresses>(peak_bytes_), limit, "peer",
                   {.allow_growth = growing, .allow_retry_on_failure = false, .garbage_collection = growing}) {
    // Without retries, a failure does not log every chunk. Not retrying is also TensorFlow's quickest path.
    attributes_.retry_on_failure = false;
  }

  void* Allocate(size_t bytes) { return allocator_.AllocateRaw(kAlignment, bytes, attributes_); }
  void Free(void* block) { allocator_.DeallocateRaw(block); }

  bool Run(std::span<const bfc::Operation> operations, Slots& slots) override {
    return bfc::RunWorkload(operations, *this, slots.blocks.data());
  }
  uint64_t PeakPoolBytes() const override { return peak_bytes_; }

 private:
  uint64_t peak_bytes_ = 0;
  tsl::AllocationAttributes attributes_;
  tsl::BFCAllocator allocator_;
};

}  // namespace

uint64_t LargestTensorFlowPool() {
  const uint64_t host_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return host_bytes / 2 * (256 / 8);
}

std::unique_ptr<Contestant> MakeTensorFlow(Regions regions, uint64_t limit) {
  return std::make_unique<TensorFlow>(regions == Regions::kGrowing, limit);
}

}  // namespace peers
