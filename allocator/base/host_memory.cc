#include "allocator/base/host_memory.h"

namespace bfc {
namespace {

// A copy of a Status shares the original's message, so copying these allocates nothing.
struct Errors {
  absl::Status bookkeeping = absl::InternalError("the host has no memory for the allocator's bookkeeping");
  absl::Status unexplained =
      absl::ResourceExhaustedError("the pool is out of memory, and the host has no memory to say why");
};

const Errors& Prepared() {
  static const auto* const errors = new Errors;
  return *errors;
}

[[maybe_unused]] const Errors& prepared_at_load = Prepared();

}  // namespace

absl::Status NoHostMemory() { return Prepared().bookkeeping; }

absl::Status UnexplainedOutOfMemory() { return Prepared().unexplained; }

}  // namespace bfc
