// Tells AddressSanitizer which of a pool's bytes are out of bounds. Thread-safe for distinct ranges.
//
// The sanitizer is looked for at run time, so that a program built with it needs no special libbfc.so.
#ifndef BFC_ALLOCATOR_BASE_POISON_H_
#define BFC_ALLOCATOR_BASE_POISON_H_

#include <cstddef>
#include <cstdint>

extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);
}

namespace bfc {

// The other two need this.
inline bool CanPoison() { return __asan_poison_memory_region != nullptr && __asan_unpoison_memory_region != nullptr; }

inline void Poison(uint64_t address, uint64_t bytes) {
  __asan_poison_memory_region(reinterpret_cast<void*>(address), bytes);
}

inline void Unpoison(uint64_t address, uint64_t bytes) {
  __asan_unpoison_memory_region(reinterpret_cast<void*>(address), bytes);
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_POISON_H_
