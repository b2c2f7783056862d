// The page sizes that the analyses count in. A paged pool's small zone may have smaller pages than the rest.
#ifndef BFC_TOOLS_CLI_ANALYSIS_PAGES_H_
#define BFC_TOOLS_CLI_ANALYSIS_PAGES_H_

#include <cstdint>

#include "allocator/base/align.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

// What a device gives a pool that does not set the option page.
inline constexpr uint64_t kUsualPage = 2 * kMiB;

// The steps in which the pool can use its limit, or 0 if it is not paged. A request of any size is counted
// in these, since the pool would put it in the small zone before it failed it.
inline uint64_t SmallestPageBytes(const MapHeader& header) {
  return header.small_zone.bytes != 0 ? header.small_page_bytes : header.page_bytes;
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_ANALYSIS_PAGES_H_
