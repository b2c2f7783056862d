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

// Whether the program runs under AddressSanitizer. Poison and Unpoison may be called only if it does.
inline bool CanPoison() { return __asan_poison_memory_region != nullptr && __asan_unpoison_memory_region != nullptr; }

inline void Poison(uint64_t address, uint64_t bytes) {
  __asan_poison_memory_region(reinterpret_cast<void*>(address), bytes);
}

inline void Unpoison(uint64_t address, uint64_t bytes) {
  __asan_unpoison_memory_region(reinterpret_cast<void*>(address), bytes);
}

// Makes the leak checker start or stop looking for pointers in a mapping's unpoisoned bytes. By itself it looks only in
// malloc's memory, and would report an object as leaked if the only pointer to it were in one of a pool's blocks.
inline void ScanForPointers(uint64_t address, uint64_t bytes, bool on) {
  const auto change = on ? __lsan_register_root_region : __lsan_unregister_root_region;
  if (change != nullptr) change(reinterpret_cast<void*>(address), bytes);
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_POISON_H_
