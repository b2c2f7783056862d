// Labels as the rest of the allocator sees them, and each thread's current label and step. Thread-safe.
//
// A bare id keeps its name only while a HeldLabel holds it, a LabelSource shows it, or a LabelReader covers it
// (label_sweeper.h). Code that keeps an id anywhere else must keep a HeldLabel.
#ifndef BFC_ALLOCATOR_HISTORY_LABELS_H_
#define BFC_ALLOCATOR_HISTORY_LABELS_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "allocator/history/label_table.h"

namespace bfc {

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

// Holds the label of a live block. Call it under that pool's allocation lock, so that the block stays live.
HeldLabel HoldLabel(uint32_t id);

// Valid UTF-8.
std::string LabelName(uint32_t label);

// A label with the same name that also has a stack. If the table is full, `label` itself.
HeldLabel LabelWithStack(uint32_t label, CallStack stack);
// Empty for a label without one.
CallStack LabelStack(uint32_t label);

// The host memory that all of the process's labels take. Takes no lock.
uint64_t LabelBytes();

// In a shared library a thread-local costs a call, so programs that set no label skip it.
[[gnu::visibility("hidden")]] extern std::atomic<bool> any_owner_set;
// The thread has a hold on this label, and each open scope has one on the label that it will put back.
extern constinit thread_local Owner thread_owner;

}  // namespace bfc

#endif  // BFC_ALLOCATOR_HISTORY_LABELS_H_
