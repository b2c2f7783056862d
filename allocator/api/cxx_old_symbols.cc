// Symbols of libbfc_cxx.so.0 that the headers no longer name, and that programs built with 0.1.0 still call.
// Each is declared as the C++ ABI passes it: `this` comes first, and a result that is large is written in place.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "bfc/allocator.h"

namespace bfc {

// Stats ended with bookkeeping_bytes.
using OldStats = std::array<uint64_t, offsetof(Stats, num_page_moves) / sizeof(uint64_t)>;
OldStats GetOldStats(const BfcAllocator* allocator) asm("_ZNK3bfc12BfcAllocator8GetStatsEv");

OldStats GetOldStats(const BfcAllocator* allocator) {
  const Stats stats = allocator->GetStats();
  OldStats old;
  std::memcpy(old.data(), &stats, sizeof(old));
  return old;
}

}  // namespace bfc
