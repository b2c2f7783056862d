#include "allocator/history/labels.h"

#include <unistd.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "allocator/base/fork_guard.h"
#include "allocator/base/lock.h"
#include "allocator/base/text.h"
#include "allocator/history/trace_log.h"
#include "bfc/label.h"

namespace bfc {

std::atomic<bool> any_owner_set = false;
constinit thread_local Owner thread_owner;

namespace {

class LabelTable {
 public:
  // Never destroyed, since blocks may be allocated and dumped during static destruction.
  static LabelTable& Get() {
    static auto* const table = new LabelTable;
    return *table;
  }

  uint32_t Intern(std::string_view name) {
    if (name.empty()) return 0;
    LockHolder hold(lock_);
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
    std::string clean = ValidUtf8(name, kLongestName);
    if (const auto found = ids_.find(clean); found != ids_.end()) return found->second;
    if (names_.size() >= kMostLabels) return kOverflowLabel;
    names_.push_back(std::move(clean));
    return ids_[names_.back()] = names_.size() - 1;
  }

  std::string_view Name(uint32_t label) {
    LockHolder hold(lock_);
    return names_[label < kFirstSite ? label : sites_[label - kFirstSite]->first];
  }

  uint32_t InternSite(uint32_t label, CallStack stack) {
    Site site(label, std::move(stack));
    LockHolder hold(lock_);
    if (const auto found = site_ids_.find(site); found != site_ids_.end()) return found->second;
    if (sites_.size() >= kMostSites) return label;
    const Site*& slot = sites_.emplace_back();
    const auto entry = site_ids_.emplace(std::move(site), kFirstSite + sites_.size() - 1).first;
    slot = &entry->first;
    return entry->second;
  }

  const CallStack& Stack(uint32_t label) {
    LockHolder hold(lock_);
    return label < kFirstSite ? no_stack_ : sites_[label - kFirstSite]->second;
  }

 private:
  static constexpr size_t kLongestName = 1024;
  static constexpr size_t kMostLabels = 1 << 20;
  static constexpr uint32_t kOverflowLabel = 1;
  // A site is a label with a stack. Their ids follow the plain labels'.
  using Site = std::pair<uint32_t, CallStack>;
  static constexpr uint32_t kFirstSite = kMostLabels;
  static constexpr size_t kMostSites = 1 << 18;

  Lock lock_;
  std::deque<std::string> names_ = {"", "(too many labels)"};
  std::unordered_map<std::string_view, uint32_t> ids_ = {{names_[kOverflowLabel], kOverflowLabel}};
  std::vector<const Site*> sites_;
  std::map<Site, uint32_t> site_ids_;
  const CallStack no_stack_ = {};
  ForkGuard fork_guard_{[this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Acquire(); },
                        [this](bool /*in_child*/) ABSL_NO_THREAD_SAFETY_ANALYSIS { lock_.Release(); }};
};

// A fork while another thread was making the table would leave the child waiting for it.
[[maybe_unused]] const LabelTable& made_at_load = LabelTable::Get();

Owner& OwnerToSet() {
  // Testing first keeps the flag's cache line shared.
  if (!any_owner_set.load(std::memory_order_relaxed)) any_owner_set.store(true, std::memory_order_relaxed);
  return thread_owner;
}

std::atomic<NoteLog*> scope_log = nullptr;

void NoteScope(Note::Kind kind) {
  NoteLog* const log = scope_log.load(std::memory_order_acquire);
  if (log == nullptr || !log->is_on()) return;
  Note note = Note::Now(kind);
  note.label = thread_owner.label;
  log->Add(note);
}

}  // namespace

NoteLog* OpenScopeLog() {
  constexpr uint64_t kScopeNotes = 1 << 20;
  if (scope_log.load() == nullptr) {
    auto made = std::make_unique<NoteLog>();
    NoteLog* none = nullptr;
    if (made->Open(kScopeNotes) && scope_log.compare_exchange_strong(none, made.get())) return made.release();
  }
  return scope_log.load();
}

uint32_t ThreadId() {
  thread_local uint32_t id = 0;
  return id != 0 ? id : id = gettid();
}

uint32_t LabelWithStack(uint32_t label, CallStack stack) {
  return LabelTable::Get().InternSite(label, std::move(stack));
}

const CallStack& LabelStack(uint32_t label) { return LabelTable::Get().Stack(label); }

std::string_view LabelName(uint32_t label) { return LabelTable::Get().Name(label); }

Label::Label(std::string_view name) : id_(LabelTable::Get().Intern(name)) {}

std::string_view Label::name() const { return LabelName(id_); }

ScopedLabel::ScopedLabel(Label label) : outer_label_(std::exchange(OwnerToSet().label, label.id_)) {
  NoteScope(Note::Kind::kScopeBegin);
}

ScopedLabel::ScopedLabel(Label label, uint64_t step) : ScopedLabel(label) {
  sets_step_ = true;
  outer_step_ = std::exchange(thread_owner.step, step);
}

ScopedLabel::~ScopedLabel() {
  NoteScope(Note::Kind::kScopeEnd);
  thread_owner.label = outer_label_;
  if (sets_step_) thread_owner.step = outer_step_;
}

void SetStep(uint64_t step) { OwnerToSet().step = step; }

}  // namespace bfc
