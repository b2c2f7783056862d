// Symbols of libbfc_cxx.so.0 that the headers no longer name, and that programs built with 0.1.0 still call.
// Each is declared as the C++ ABI passes it: `this` comes first, and a result that is large is written in place.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "bfc/allocator.h"

namespace bfc {

// Stats ended with bookkeeping_bytes.
using OldStats = std::array<uint64_t, offsetof(Stats, num_page_moves) / sizeof(uint64_t)>;
OldStats GetOldStats(const BfcAllocator* allocator) asm("_ZNK3bfc12BfcAllocator8GetStatsEv");

// A Label was a bare id, passed by value. Such a program never drops its hold, so the id stays good.
void OpenOldScope(ScopedLabel* scope, uint32_t label) asm("_ZN3bfc11ScopedLabelC1ENS_5LabelE");
void OpenOldScope(ScopedLabel* scope, uint32_t label, uint64_t step) asm("_ZN3bfc11ScopedLabelC1ENS_5LabelEm");
void OpenOldBaseScope(ScopedLabel* scope, uint32_t label) asm("_ZN3bfc11ScopedLabelC2ENS_5LabelE");
void OpenOldBaseScope(ScopedLabel* scope, uint32_t label, uint64_t step) asm("_ZN3bfc11ScopedLabelC2ENS_5LabelEm");

namespace {

const Label& AsLabel(const uint32_t& id) {
  static_assert(sizeof(Label) == sizeof(id));
  return reinterpret_cast<const Label&>(id);
}

}  // namespace

OldStats GetOldStats(const BfcAllocator* allocator) {
  const Stats stats = allocator->GetStats();
  OldStats old;
  std::memcpy(old.data(), &stats, sizeof(old));
  return old;
}

void OpenOldScope(ScopedLabel* scope, uint32_t label) { new (scope) ScopedLabel(AsLabel(label)); }
void OpenOldScope(ScopedLabel* scope, uint32_t label, uint64_t step) { new (scope) ScopedLabel(AsLabel(label), step); }
void OpenOldBaseScope(ScopedLabel* scope, uint32_t label) { OpenOldScope(scope, label); }
void OpenOldBaseScope(ScopedLabel* scope, uint32_t label, uint64_t step) { OpenOldScope(scope, label, step); }

}  // namespace bfc
