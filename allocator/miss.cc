#include "allocator/miss.h"

#include <algorithm>
#include <new>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "allocator/growth/page_search.h"

namespace bfc {
namespace {

bool IsSettled(const absl::StatusOr<void*>& block) { return !block.ok() || *block != nullptr; }

}  // namespace

absl::StatusOr<void*> Miss::Resolve() {
  if (request_.in_capture()) BFC_RETURN_IF_ERROR(streams_.Follow(*request_.stream, request_.key));
  grower_.ForgetRefusal();
  {
    SpinLockHolder hold(state_.lock);
    if (!streams_.home().Is(OwnSource())) streams_.home().Divide();
  }
  absl::StatusOr<void*> block = Try(Search::kOwn, Effort::kReadyOnly);
  if (IsSettled(block)) return block;
  block = TryWithoutBlocking();
  if (IsSettled(block)) return block;

  scope_ = StreamOrder::Scope::kAll;
  {
    SpinLockHolder hold(state_.lock);
    // Before the poll, which can then retire those of the mixed frees that are over.
    SeparateUnlessHome();
    skips_misfits_ =
        !state_.heap.lists().may_hold_any() && (state_.heap.is_merging() || state_.heap.merged().bytes() == 0);
  }
  if (!skips_misfits_) block = TryWithoutBlocking();
  if (IsSettled(block) || during_capture_) return block;
  block = LastResort();
  if (IsSettled(block) || during_capture_) return block;

  // While the host was blocked, other threads may have turned idle memory into pending memory. Make
  // them queue behind this request, and wait once more.
  {
    SpinLockHolder hold(state_.lock);
    if (streams_.AwaitableLists(scope_).empty()) return nullptr;
  }
  state_.Detour(PoolState::kQueueing, true);
  skips_misfits_ = true;
  const absl::Cleanup reopen = [this] { state_.Detour(PoolState::kQueueing, false); };
  return LastResort();
}

absl::StatusOr<void*> Miss::TryWithoutBlocking() {
  BFC_RETURN_IF_ERROR(streams_.Poll(scope_));
  absl::StatusOr<void*> block = TryOwnThenBorrow(Effort::kGrow);
  if (!IsSettled(block)) block = TryBacked();
  if (IsSettled(block)) return block;

  during_capture_ = request_.in_capture() || streams_.IsAnyCaptureOpen();
  if (during_capture_) return nullptr;
  {
    // A pool that has only one stream waits for it first. It then moves the very pages that a pool with
    // no stream would, and its later blocks go to the same places too.
    SpinLockHolder hold(state_.lock);
    const Heap& heap = state_.heap;
    if (heap.is_merging() && heap.merged().bytes() != 0 && !heap.lists().may_hold_any()) return nullptr;
  }
  return TryOwnThenBorrow(Effort::kRelease);
}

absl::StatusOr<void*> Miss::TryOwnThenBorrow(Effort effort) {
  const absl::StatusOr<void*> block = Try(Search::kOwn, effort);
  return IsSettled(block) || !MayBorrow() ? block : Try(Search::kBorrow, effort);
}

absl::StatusOr<void*> Miss::TryBacked() {
  if (state_.pages.page_bytes() == 0) return nullptr;
  const absl::StatusOr<void*> block = Try(Search::kBacked, Effort::kReadyOnly);
  return IsSettled(block) || !request_.stream ? block : Try(Search::kPending, Effort::kReadyOnly);
}

absl::StatusOr<void*> Miss::LastResort() {
  BFC_ASSIGN_OR_RETURN(const bool drained, streams_.Drain());
  during_capture_ = !drained;
  absl::StatusOr<void*> block = Try(Search::kOwn, Effort::kGrow);
  if (!IsSettled(block)) block = TryBacked();
  if (IsSettled(block) || during_capture_) return block;
  block = Try(Search::kOwn, Effort::kRelease);
  return IsSettled(block) || state_.pages.page_bytes() == 0 ? block : Try(Search::kCheapest, Effort::kRelease);
}

// The lists from whose holes the search starts.
std::vector<FreeListId> Miss::ListsFor(Search search, StreamOrder::Scope scope) {
  std::vector<FreeListId> lists;
  if (search != Search::kOwn && MayBorrow()) lists = streams_.AwaitableLists(scope);
  if (const TrackedStream* own = OwnSource(); own != nullptr && !std::ranges::binary_search(lists, own->list)) {
    lists.insert(std::ranges::lower_bound(lists, own->list), own->list);
  }
  return lists;
}

// Comes before a search that cannot tell mixed holes from others.
void Miss::SeparateUnlessHome() {
  if (!streams_.home().Is(OwnSource()) && !streams_.home().SeparateAll()) throw std::bad_alloc();
}

Place Miss::Find(Search search, Effort effort) {
  const BlockSpec spec = request_.spec;
  if (search == Search::kCheapest || state_.heap.ends() != nullptr) SeparateUnlessHome();
  if (search == Search::kCheapest) return CheapestPlace(state_, spec, grower_.pins().Covered());
  if (search == Search::kBacked) return FindBacked(/*takes_pending=*/streams_.home().Is(OwnSource()));
  if (search == Search::kPending) return FindPending();

  const FreeListId own = OwnSource() != nullptr ? OwnSource()->list : kCommonList;
  const auto includes = [&](FreeListId list) {
    return list != kCommonList && (list == own || (search == Search::kBorrow && !state_.sources.WaitsForGraph(list)));
  };
  const UsableLists usable = {includes, ListsFor(search, scope_)};
  if (search == Search::kBorrow && usable.lists.size() == (own != kCommonList ? 1 : 0)) return {};
  const Zone zone = state_.heap.ZoneFor(spec.size);
  const Place place = FindRun(usable, zone, effort);
  // The small zone never grows, so once its addresses run out its blocks go among the large ones.
  return place || zone == kLargeZone || effort == Effort::kReadyOnly ? place : FindRun(usable, kLargeZone, effort);
}

Place Miss::FindRun(const UsableLists& usable, Zone zone, Effort effort) {
  Heap& heap = state_.heap;
  const BlockSpec spec = request_.spec;
  const bool thorough = scope_ == StreamOrder::Scope::kAll;
  const bool takes_mixed = usable.includes(heap.merged().list());
  const Place common = takes_mixed ? BestHole(heap, kCommonList, zone, spec) : BestUnmixedHole(heap, zone, spec);
  Place place = BestRun(heap, usable, zone, spec, common, thorough);
  if (!place && spec.alignment != kUnit && !skips_misfits_) {
    if (!takes_mixed) SeparateUnlessHome();
    place = AnyHole(heap, kCommonList, zone, spec, state_.yield());
  }
  return place || heap.ends() == nullptr || effort == Effort::kReadyOnly ? place : FromGap(heap, usable, spec);
}

Place Miss::FindBacked(bool takes_pending) const {
  const BlockSpec spec = request_.spec;
  const uint64_t least_hole = skips_misfits_ ? std::min(kMaxBytes, spec.size + spec.alignment - kUnit) : spec.size;
  return BackedPlace(state_, spec, least_hole, takes_pending);
}

Place Miss::FindPending() {
  const Heap& heap = state_.heap;
  Place best;
  // A look at every list costs far less than the page move that would come next.
  for (const StreamOrder::Scope scope : {StreamOrder::Scope::kSome, StreamOrder::Scope::kAll}) {
    for (const FreeListId list : ListsFor(Search::kPending, scope)) {
      for (const Zone zone : {kLargeZone, kSmallZone}) {
        const Place place = BestHole(heap, list, zone, request_.spec);
        if (place && (!best || heap.chunks()[place.first].size < heap.chunks()[best.first].size)) best = place;
      }
    }
    if (best) return best;
  }
  const bool may_borrow_mixed = MayBorrow() && heap.merged().bytes() != 0 && !streams_.home().Is(OwnSource());
  return may_borrow_mixed ? FindBacked(/*takes_pending=*/true) : Place();
}

absl::StatusOr<void*> Miss::Try(Search search, Effort effort) {
  const bool borrows = search == Search::kBorrow || (search == Search::kPending && MayBorrow() && streams_.can_wait());
  // Other threads may take a new region first. The limit bounds how often that can happen.
  for (;;) {
    Place claimed;
    {
      SpinLockHolder hold(state_.lock);
      const Place place = Find(search, effort);
      if (!state_.heap.ReserveRecords()) return NoHostMemory();
      if (place) {
        const bool is_ready = state_.IsReady(place);
        if (!is_ready && effort == Effort::kReadyOnly) return nullptr;
        claimed = state_.heap.Claim(place);
        // In a capture, Commit can throw, and Finish then puts the place back.
        if (is_ready && !borrows && !request_.in_capture()) return Commit(claimed);
      }
    }
    if (claimed) return Finish(borrows, effort, claimed);
    if (search != Search::kOwn || effort == Effort::kReadyOnly) return nullptr;
    BFC_ASSIGN_OR_RETURN(const bool extended,
                         Grow([&] { return grower_.Extend(request_.spec, effort == Effort::kRelease); }));
    if (!extended) return nullptr;
    skips_misfits_ = false;  // The new region may be no larger than the block.
  }
}

absl::StatusOr<void*> Miss::Finish(bool borrows, Effort effort, Place claimed) {
  const AddressRange range = {claimed.address, claimed.size};
  void* block = nullptr;
  const absl::Cleanup abandon = [&] {
    if (block != nullptr) return;
    SpinLockHolder hold(state_.lock);
    state_.heap.Abandon(claimed);
  };
  BFC_ASSIGN_OR_RETURN(const bool backed, Grow([&] { return grower_.Back(range, effort == Effort::kRelease); }));
  if (!backed) return nullptr;
  if (borrows) {
    BFC_ASSIGN_OR_RETURN(block, streams_.Borrow(request_, claimed));
  } else {
    SpinLockHolder hold(state_.lock);
    block = Commit(claimed);
  }
  return block;
}

void* Miss::Commit(Place claimed) {
  if (request_.in_capture())
    state_.sources.AddUse(claimed.address, *OwnSource()).born_in_capture = request_.key.capture;
  const ChunkRef ref = state_.heap.Commit(claimed);
  if (request_.in_capture()) state_.heap.chunks()[ref].tag |= kMultiStreamTag;
  return state_.Admit(ref, request_);
}

absl::StatusOr<bool> Miss::Grow(absl::FunctionRef<absl::StatusOr<bool>()> call) {
  WorkSpan span(state_.work_log, Note::Kind::kGrow, 0);
  const size_t earlier = grower_.events().size();
  absl::StatusOr<bool> outcome = call();
  if (grower_.events().size() == earlier) span.Cancel();
  for (size_t i = earlier; i < grower_.events().size(); ++i) {
    const RegionEvent& event = grower_.events()[i];
    if (event.gained) span.note.bytes += event.range.bytes;
    if (!event.gained) span.note.kind = Note::Kind::kRemap;
  }

  const bool refused = absl::IsResourceExhausted(outcome.status());
  refusal_ = refused ? outcome.status() : absl::OkStatus();
  return refused ? false : std::move(outcome);
}

void Miss::Explain(FailedRequest& failure) const {
  failure.backing_refused = !refusal_.ok();
  failure.backing_error = ValidUtf8(ToStd(refusal_.message()));
  failure.during_capture = during_capture_;
  for (const AddressRange& pinned : grower_.pins().Covered()) failure.pinned_bytes += pinned.bytes;
  if (state_.heap.ends() == nullptr) return;
  failure.end = request_.spec.upper ? "upper" : "lower";
  SpinLockHolder hold(state_.lock);
  failure.end_largest_free_bytes = LargestHoleOfEnd(state_.heap, request_.spec.upper);
}

}  // namespace bfc
