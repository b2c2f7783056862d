// Errors for when the process's own memory has run out. Giving one takes no memory. Thread-safe.
//
// Inside the library that shortage travels as std::bad_alloc, so every change either takes what it
// needs first or undoes itself. That rules out abseil's hash tables, which a failed resize corrupts.
#ifndef BFC_ALLOCATOR_BASE_HOST_MEMORY_H_
#define BFC_ALLOCATOR_BASE_HOST_MEMORY_H_

#include <new>

#include "absl/status/status.h"

namespace bfc {

absl::Status NoHostMemory();
// The pool has no room, and the host has none for the diagnosis.
absl::Status UnexplainedOutOfMemory();

// Runs `work`, which returns a Status or a StatusOr.
template <typename Work>
auto OrNoHostMemory(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return NoHostMemory();
  }
}

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_HOST_MEMORY_H_
