// Where a pool's memory comes from. Implement Backing to put bfc on top of memory of your own.
//
// What an implementation must do:
//  - Report a lack of memory as absl::StatusCode::kResourceExhausted. Any other error reaches the
//    allocator's caller unchanged.
//  - Change nothing in a call that fails.
//  - Never throw, and never allocate from the pool that is calling it.
//
// A pool never reads or writes the memory, except under the option `debug`.
//
// Threading: a pool makes one call at a time, and never holds its allocation lock during one. The
// exceptions are Totals and Properties, which any thread may call at any moment.
#ifndef BFC_BACKING_H_
#define BFC_BACKING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace bfc {

// Every size and address in a pool is a multiple of this.
inline constexpr uint64_t kMinAlignment = 256;

struct AddressRange {
  uint64_t address = 0;
  uint64_t bytes = 0;

  uint64_t end() const { return address + bytes; }
  friend bool operator==(const AddressRange&, const AddressRange&) = default;
};

// The size of the device or host that a backing draws on. It counts all users of that memory, not only this pool.
struct DeviceTotals {
  uint64_t total_bytes = 0;
  // Only a hint. Unless the option `headroom` is set, a pool asks for memory even when this says that there is
  // none, and gives up only if the backing refuses.
  uint64_t free_bytes = 0;
  // True if more than `free_bytes` can be allocated, as with pageable or managed memory.
  bool overcommits = false;
};

// A fact about a device, for traces.
struct DeviceProperty {
  std::string name;
  std::variant<int64_t, std::string> value;
};

// Address space that is backed page by page, for growth=paged. Ranges are whole pages.
class VirtualMemory {
 public:
  virtual ~VirtualMemory() = default;

  // A power of two, at least kMinAlignment, that never changes.
  virtual uint64_t page_bytes() const = 0;

  // Returns the start of a page-aligned address range with no memory mapped into it.
  virtual absl::StatusOr<uint64_t> Reserve(uint64_t bytes) = 0;
  // `range` is exactly one range from Reserve, and none of it is mapped.
  virtual absl::Status Unreserve(AddressRange range) = 0;

  // Backs an unmapped part of one reservation and makes it accessible.
  virtual absl::Status Map(AddressRange range) = 0;
  // `range` is any run of mapped pages in one reservation. The physical pages may be kept as spares: unmapped
  // pages that the next Map reuses, which makes moving a page cheaper than releasing it and creating another.
  virtual absl::Status Unmap(AddressRange range) = 0;
  // Releases the spares. The pool calls this after every batch of Map and Unmap calls.
  virtual void ReleaseSpares() {}

  // Lets another CUDA device use the pages, both present and future.
  virtual absl::Status GrantAccess(int /*device*/) {
    return absl::UnimplementedError("this backing has no peer devices");
  }
};

// A source of regions: contiguous ranges of memory, which a pool divides into blocks.
class Backing {
 public:
  virtual ~Backing() = default;

  // Returns a region, aligned to `alignment()`. `bytes` is a multiple of kMinAlignment.
  virtual absl::StatusOr<uint64_t> Acquire(uint64_t bytes) = 0;
  // `region` is exactly one region from Acquire.
  virtual absl::Status Release(AddressRange region) = 0;

  // A power of two, at least kMinAlignment.
  virtual uint64_t alignment() const { return kMinAlignment; }

  // Returns nullopt if the totals are unknown. The pool then needs a limit in bytes, and cannot keep a headroom.
  virtual absl::StatusOr<std::optional<DeviceTotals>> Totals() { return std::optional<DeviceTotals>(); }

  // Called once, when the pool is made. Returns null if the backing cannot be paged, and otherwise
  // an object that the backing owns. `page_bytes` is the user's choice, or 0 to leave it to the backing.
  // The pool uses this one page size for all blocks, small ones included.
  virtual absl::StatusOr<VirtualMemory*> OpenVirtualMemory(uint64_t /*page_bytes*/, uint64_t /*limit_bytes*/) {
    return nullptr;
  }

  // Facts about the device, to be written into traces. Text must be valid UTF-8.
  virtual std::vector<DeviceProperty> Properties() { return {}; }

  // False if a forked child cannot use the memory. The pool then refuses the child's requests.
  virtual bool survives_fork() const { return true; }
};

}  // namespace bfc

#endif  // BFC_BACKING_H_
