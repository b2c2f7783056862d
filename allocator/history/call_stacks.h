// Call stacks as owners. A stack is captured as bare addresses and joined to the label; it is turned
// into names only when a dump or a trace needs them, outside every lock.
#ifndef BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_
#define BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "allocator/history/labels.h"

namespace bfc {

// May join this thread's stack, from `caller` outwards, to the owner's label. The stack is taken with the
// probability bytes / interval, and so always for a block of `interval` or more. The result holds the new
// label, and must last until the request has its block or has failed.
[[nodiscard]] HeldLabel SampleStack(Owner& owner, uint64_t bytes, uint64_t interval, const void* caller);

// Names labels and their stacks, and remembers the answers, which last as long as it does. Not thread-safe.
class OwnerNamer {
 public:
  // The label's name or, if that is empty, the innermost frames of its stack.
  std::string_view Name(uint32_t label);
  // A frame a line, innermost first. Empty if the label has no stack.
  std::string_view Stack(uint32_t label);

 private:
  std::string Describe(uint32_t label, size_t most_frames, const char* separator);

  std::unordered_map<const void*, std::string> frames_;
  std::unordered_map<uint32_t, std::string> names_;
  std::unordered_map<uint32_t, std::string> stacks_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_
