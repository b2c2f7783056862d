// Where a pool's memory comes from. Implement Backing to put bfc on top of memory of your own.
//
// A pool never reads or writes the memory, except under the option debug, and never holds its
// allocation lock during these calls. It makes one call at a time, except that Totals and Properties
// may come from any thread at any moment.
// "No room" is absl::StatusCode::kResourceExhausted. Any other error reaches the caller as it is.
// A call that fails must change nothing. No call may throw, or allocate from the pool that made it.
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

// The memory that a backing draws on, counting every user of it.
struct DeviceTotals {
  uint64_t total_bytes = 0;
  // A hint: a pool with no headroom asks for more all the same, and believes only a refusal.
  uint64_t free_bytes = 0;
  // More than `free_bytes` can be had, as with pageable or managed memory.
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

  // Returns page-aligned address space with nothing behind it.
  virtual absl::StatusOr<uint64_t> Reserve(uint64_t bytes) = 0;
  // Takes exactly what one Reserve gave, with nothing mapped.
  virtual absl::Status Unreserve(AddressRange range) = 0;

  // Backs an unmapped part of one reservation and makes it accessible.
  virtual absl::Status Map(AddressRange range) = 0;
  // Takes any mapped pages of one reservation. It may keep them as spares for the next Map.
  virtual absl::Status Unmap(AddressRange range) = 0;
  // Gives up the spares. Called at the end of every batch of Map and Unmap.
  virtual void ReleaseSpares() {}

  // Lets another CUDA device use the pages, both present and future.
  virtual absl::Status GrantAccess(int /*device*/) {
    return absl::UnimplementedError("this backing has no peer devices");
  }
};

class Backing {
 public:
  virtual ~Backing() = default;

  // Returns a region, aligned to `alignment()`. `bytes` is a multiple of kMinAlignment.
  virtual absl::StatusOr<uint64_t> Acquire(uint64_t bytes) = 0;
  // Takes exactly what one Acquire gave.
  virtual absl::Status Release(AddressRange region) = 0;

  // A power of two, at least kMinAlignment.
  virtual uint64_t alignment() const { return kMinAlignment; }

  // Empty when unknown. The pool then needs a limit in bytes, and cannot keep a headroom.
  virtual absl::StatusOr<std::optional<DeviceTotals>> Totals() { return std::optional<DeviceTotals>(); }

  // Called once, when the pool is made. Returns null if the backing cannot be paged, and otherwise
  // an object that it owns. `page_bytes` is the user's choice, or 0 to leave it to the backing.
  // Such a backing has one size of page, for small blocks too.
  virtual absl::StatusOr<VirtualMemory*> OpenVirtualMemory(uint64_t /*page_bytes*/, uint64_t /*limit_bytes*/) {
    return nullptr;
  }

  // Text must be valid UTF-8.
  virtual std::vector<DeviceProperty> Properties() { return {}; }

  // False if a forked child cannot use the memory. The pool then refuses the child's requests.
  virtual bool survives_fork() const { return true; }
};

}  // namespace bfc

#endif  // BFC_BACKING_H_
