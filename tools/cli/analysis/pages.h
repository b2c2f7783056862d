// The page sizes that matter to a paged pool's failed request. Its small zone may have smaller pages than the rest.
#ifndef BFC_TOOLS_CLI_ANALYSIS_PAGES_H_
#define BFC_TOOLS_CLI_ANALYSIS_PAGES_H_

#include <algorithm>
#include <cstdint>

#include "allocator/base/align.h"
#include "allocator/dump/memory_map.h"

namespace bfc {

// What a device gives a pool that does not set the option page.
inline constexpr uint64_t kUsualPage = 2 * kMiB;

// The steps in which the pool can use its limit.
inline uint64_t SmallestPageBytes(const MapHeader& header) {
  return header.small_zone.bytes != 0 ? header.small_page_bytes : header.page_bytes;
}

// The pages that the failed request would get. A dump does not record which sizes count as small, so this
// repeats the rule of growth/paged_grower.cc.
inline uint64_t RequestPageBytes(const MapHeader& header) {
  const bool is_small = header.failure->rounded_bytes < std::min(64 * kKiB, header.page_bytes / 32);
  return is_small ? SmallestPageBytes(header) : header.page_bytes;
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_ANALYSIS_PAGES_H_
