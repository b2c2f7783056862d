// Labels as the rest of the allocator sees them, and each thread's current label and step. Thread-safe.
//
// A label is a 32-bit id, and the labels that nothing uses are reclaimed (label_sweeper.h). An id keeps its name only
// while one of these is true:
//  - a HeldLabel holds it;
//  - it is stored in a LabelSource, such as a pool's blocks or a trace's ring;
//  - it was copied from such a source during the life of a LabelReadGuard, which still lives.
// So code that keeps an id anywhere else must keep a HeldLabel.
#ifndef BFC_ALLOCATOR_HISTORY_LABELS_H_
#define BFC_ALLOCATOR_HISTORY_LABELS_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "allocator/history/label_table.h"

namespace bfc {

// Whom a block is attributed to.
struct Owner {
  uint32_t label = 0;  // 0 is no label.
  uint64_t step = 0;
};

// A counted hold, which keeps a label from being reclaimed. Copying or dropping one takes no lock.
class HeldLabel {
 public:
  // No label.
  HeldLabel() = default;
  // Takes over a hold that the caller has.
  explicit HeldLabel(uint32_t id) : id_(id) {}

  HeldLabel(const HeldLabel& other) noexcept : id_(other.id_) { LabelTable::CopyHold(id_); }
  HeldLabel(HeldLabel&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  HeldLabel& operator=(HeldLabel other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~HeldLabel() { LabelTable::DropHold(id_); }

  uint32_t id() const { return id_; }

 private:
  uint32_t id_ = 0;
};

// Takes a hold on the label of a block. Call it under that pool's allocation lock, so that the block stays live.
HeldLabel HoldLabel(uint32_t id);

// The name is valid UTF-8. It is empty for no label, and for one that has been reclaimed.
std::string LabelName(uint32_t label);

// A label that has the name of `label` and this stack. If the table is full, the result is `label` itself.
HeldLabel LabelWithStack(uint32_t label, CallStack stack);
// Empty for a label that has no stack.
CallStack LabelStack(uint32_t label);

// The host memory that all of the process's labels take. Takes no lock.
uint64_t LabelBytes();

// Whether any thread has ever set a label or a step. In a shared library, reading a thread-local costs a function call,
// so the fast path tests this before it reads `thread_owner`.
[[gnu::visibility("hidden")]] extern std::atomic<bool> any_owner_set;
// The thread has a hold on this label, and each open scope has one on the label that it will put back.
extern constinit thread_local Owner thread_owner;

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABELS_H_
