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
[[gnu::weak]] void __lsan_register_root_region(const void* address, size_t bytes);
[[gnu::weak]] void __lsan_unregister_root_region(const void* address, size_t bytes);
}

namespace bfc {

// The others need this.
inline bool CanPoison() { return __asan_poison_memory_region != nullptr && __asan_unpoison_memory_region != nullptr; }

inline void Poison(uint64_t address, uint64_t bytes) {
  __asan_poison_memory_region(reinterpret_cast<void*>(address), bytes);
}

inline void Unpoison(uint64_t address, uint64_t bytes) {
  __asan_unpoison_memory_region(reinterpret_cast<void*>(address), bytes);
}

// Has the leak checker look for pointers in a mapping's unpoisoned bytes, or stop. It knows no mapping but malloc's.
inline void ScanForPointers(uint64_t address, uint64_t bytes, bool on) {
  const auto change = on ? __lsan_register_root_region : __lsan_unregister_root_region;
  if (change != nullptr) change(reinterpret_cast<void*>(address), bytes);
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_POISON_H_
