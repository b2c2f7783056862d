// Call stacks as the owners of blocks.
//
// A request captures its stack as bare return addresses, and gets a label that has both the thread's name and that
// stack. Turning addresses into names is slow, so it waits until a dump or a trace needs them, and must happen outside
// a pool's locks. SampleStack is thread-safe, and OwnerNamer is not.
#ifndef BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_
#define BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "allocator/history/labels.h"

namespace bfc {

// With the probability bytes / interval, and so always for a block of `interval` bytes or more, replaces the owner's
// label by one that also has this thread's stack, from the return address `caller` outwards. The result holds that
// label, so keep it until the request has its block or has failed.
[[nodiscard]] HeldLabel SampleStack(Owner& owner, uint64_t bytes, uint64_t interval, const void* caller);

// Turns labels and their stacks into text. It caches the answers, and the views that it returns last as long as it
// does.
class OwnerNamer {
 public:
  // The label's name or, if that is empty, the innermost frames of its stack.
  std::string_view Name(uint32_t label);
  // One frame on each line, innermost first. Empty if the label has no stack.
  std::string_view Stack(uint32_t label);

 private:
  std::string Describe(uint32_t label, size_t most_frames, const char* separator);

  std::unordered_map<const void*, std::string> frames_;
  std::unordered_map<uint32_t, std::string> names_;
  std::unordered_map<uint32_t, std::string> stacks_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_CALL_STACKS_H_
