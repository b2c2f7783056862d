// The platform for backing=host: pageable memory, whose streams never have any work. Thread-safe.
#ifndef BFC_ALLOCATOR_PLATFORM_HOST_HOST_PLATFORM_H_
#define BFC_ALLOCATOR_PLATFORM_HOST_HOST_PLATFORM_H_

#include <memory>

#include "allocator/platform/platform.h"

namespace bfc {

// With `poisons`, AddressSanitizer sees all of the pool's memory as out of bounds, except for its live blocks.
std::unique_ptr<Platform> MakeHostPlatform(bool poisons);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_PLATFORM_HOST_HOST_PLATFORM_H_
