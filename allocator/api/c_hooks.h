// Turns the C ABI's function pointers into the Hooks that a pool takes. The result holds a copy of them. Thread-safe.
#ifndef BFC_ALLOCATOR_API_C_HOOKS_H_
#define BFC_ALLOCATOR_API_C_HOOKS_H_

#include "absl/status/statusor.h"
#include "bfc/bfc.h"
#include "bfc/hooks.h"

namespace bfc {

// `given` may be null, and may be an older program's shorter struct.
absl::StatusOr<Hooks> ToHooks(const bfc_hooks* given);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_API_C_HOOKS_H_
