// What BfcAllocator's methods that take or give a message need from a pool, with no protobuf in it.
// Thread-safe.
#ifndef BFC_ALLOCATOR_API_SERIALIZED_H_
#define BFC_ALLOCATOR_API_SERIALIZED_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "bfc/options.h"

namespace bfc {

class Pool;

std::string SerializeMemoryMap(const Pool& pool);
absl::Status StartPoolTrace(Pool& pool, TraceParts parts, double seconds);
// The trace is kept if `deliver` fails.
absl::Status StopPoolTrace(Pool& pool, absl::FunctionRef<absl::Status(const std::string& xspace)> deliver);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_API_SERIALIZED_H_
