// The process's interned labels, and each thread's current label and step. Thread-safe.
#ifndef BFC_ALLOCATOR_HISTORY_LABELS_H_
#define BFC_ALLOCATOR_HISTORY_LABELS_H_

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

namespace bfc {

struct Owner {
  uint32_t label = 0;  // 0 is no label.
  uint64_t step = 0;
};

// Valid UTF-8, which lasts as long as the process.
std::string_view LabelName(uint32_t label);

// Return addresses, innermost first.
using CallStack = std::vector<const void*>;

// A label with the same name that also has a stack. After very many distinct stacks, `label` itself.
uint32_t LabelWithStack(uint32_t label, CallStack stack);
// Empty for a label without one. Lasts as long as the process.
const CallStack& LabelStack(uint32_t label);

// In a shared library a thread-local costs a call, so programs that set no label skip it.
extern std::atomic<bool> any_owner_set;
extern constinit thread_local Owner thread_owner;

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABELS_H_
