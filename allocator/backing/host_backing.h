// Host memory from mmap, in huge pages where the kernel offers them.
#ifndef BFC_ALLOCATOR_BACKING_HOST_BACKING_H_
#define BFC_ALLOCATOR_BACKING_HOST_BACKING_H_

#include <memory>

#include "allocator/backing/memory_access.h"
#include "bfc/backing.h"

namespace bfc {

// With `poisoned`, memory is out of bounds to AddressSanitizer for as long as it is held.
std::shared_ptr<Backing> MakeHostBacking(bool poisoned = false);

// With `poisoned`, for bytes that are out of bounds before and after.
std::shared_ptr<MemoryAccess> MakeHostAccess(bool poisoned);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BACKING_HOST_BACKING_H_
