// Labels say who owns an allocation. A thread's current label and step go into every block that it
// allocates, from any allocator, and come back in dumps and failure messages.
#ifndef BFC_LABEL_H_
#define BFC_LABEL_H_

#include <cstdint>
#include <string_view>
#include <utility>

namespace bfc {

namespace internal {

struct LabelAccess;
void CopyLabelHold(uint32_t id);
void DropLabelHold(uint32_t id);

}  // namespace internal

// A name. It is kept while a Label, a scope, a live block or a running trace has it, and its memory is reused some
// time after that. Making one takes a lock; copying or using one does not.
class Label {
 public:
  // No label.
  Label() = default;
  // Names are cut at 1,024 bytes. While four million are in use at once, new ones share one label.
  explicit Label(std::string_view name);

  constexpr Label(const Label& other) noexcept : id_(other.id_) {
    if (id_ != 0) internal::CopyLabelHold(id_);
  }
  constexpr Label& operator=(Label other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  constexpr ~Label() {
    if (id_ != 0) internal::DropLabelHold(id_);
  }

  // The text lasts as long as the process, so a name that has been asked for is never reused.
  std::string_view name() const;

 private:
  friend class ScopedLabel;
  friend struct internal::LabelAccess;

  uint32_t id_ = 0;
};

// Sets this thread's label, and perhaps its step, until the end of the scope. The innermost wins.
class ScopedLabel {
 public:
  explicit ScopedLabel(const Label& label);
  ScopedLabel(const Label& label, uint64_t step);
  explicit ScopedLabel(std::string_view name) : ScopedLabel(Label(name)) {}
  ScopedLabel(std::string_view name, uint64_t step) : ScopedLabel(Label(name), step) {}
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
