// How the option debug writes and reads a backing's memory. Thread-safe. Each call is done when it returns.
#ifndef BFC_ALLOCATOR_BACKING_MEMORY_ACCESS_H_
#define BFC_ALLOCATOR_BACKING_MEMORY_ACCESS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "bfc/backing.h"

namespace bfc {

class MemoryAccess {
 public:
  virtual ~MemoryAccess() = default;

  virtual absl::Status Fill(AddressRange range, uint8_t value) = 0;
  virtual absl::Status Read(AddressRange range, uint8_t* out) = 0;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BACKING_MEMORY_ACCESS_H_
