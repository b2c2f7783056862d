// Labels say who owns an allocation. A thread's current label and step go into every block that it
// allocates, from any allocator, and come back in dumps and failure messages.
//
// Any thread may use a Label. A ScopedLabel must be destroyed on the thread that made it, innermost first.
#ifndef BFC_LABEL_H_
#define BFC_LABEL_H_

#include <cstdint>
#include <string_view>

namespace bfc {

// An interned name, kept for the life of the process. Making one takes a lock; using one does not.
class Label {
 public:
  // No label.
  Label() = default;
  // Names are cut at 1,024 bytes. If four million names are in use at once, further ones all share one label.
  explicit Label(std::string_view name);

  std::string_view name() const;

 private:
  friend class ScopedLabel;

  uint32_t id_ = 0;
};

// Sets this thread's label, and optionally its step, until the end of the scope. The innermost scope wins.
class ScopedLabel {
 public:
  explicit ScopedLabel(Label label);
  ScopedLabel(Label label, uint64_t step);
  // Unlike a Label, a name that is given as text is not kept for ever. Its memory is reused once no scope,
  // live block or running trace refers to it.
  explicit ScopedLabel(std::string_view name);
  ScopedLabel(std::string_view name, uint64_t step);
  ~ScopedLabel();

  ScopedLabel(const ScopedLabel&) = delete;
  ScopedLabel& operator=(const ScopedLabel&) = delete;

 private:
  uint32_t outer_label_;
  bool sets_step_ = false;
  uint64_t outer_step_ = 0;
};

// Sets this thread's step, such as the number of the training iteration.
void SetStep(uint64_t step);

}  // namespace bfc

#endif  // BFC_LABEL_H_
