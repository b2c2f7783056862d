// What the rest of the allocator needs from the table of options, beyond bfc/options.h.
#ifndef BFC_ALLOCATOR_OPTION_TABLE_H_
#define BFC_ALLOCATOR_OPTION_TABLE_H_

#include <string>

#include "absl/status/statusor.h"
#include "bfc/options.h"

namespace bfc {

// Fills the empty options from BFC_OPTIONS, checks the range of every value, and resolves the paths.
absl::StatusOr<Options> CompleteOptions(Options options);

std::string NameOf(BackingKind value);
std::string NameOf(Growth value);
std::string NameOf(Split value);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_OPTION_TABLE_H_
