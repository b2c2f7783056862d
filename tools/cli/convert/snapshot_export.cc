// A history as a snapshot for PyTorch's memory viewer: the segments at the end, and the entries that led there.
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"
#include "tools/cli/convert/exporters.h"
#include "tools/cli/convert/layout.h"
#include "tools/cli/convert/pickle_writer.h"
#include "tools/cli/convert/timeline.h"
#include "tools/cli/readers/limits.h"
#include "tools/cli/readers/torch_snapshot.h"
#include "tools/cli/readers/trace_facts.h"

namespace bfc {
namespace {

// An event is one and a half entries, and this many are safely within what a reader of snapshots takes.
constexpr uint64_t kMostEventsReadBack = kMaxValues / 12;

class SnapshotWriter {
 public:
  SnapshotWriter(const Record& record, const Layout& layout, Output& out)
      : record_(record), trace_(*record.trace), layout_(layout), pickle_(out), frames_(trace_.owners.size()) {}

  void Write() {
    pickle_.File([&] {
      pickle_.Dict([&] {
        pickle_.Word("segments").List([&] {
          for (const Segment& segment : layout_.final_segments) WriteSegment(segment);
        });
        pickle_.Word("device_traces").List([&] { pickle_.List([&] { WriteEntries(); }); });
      });
    });
  }

 private:
  void WriteFrames(uint32_t owner) {
    pickle_.Word("frames").Shared(frames_[owner], [&] {
      pickle_.List([&] {
        if (owner == 0) return;
        pickle_.Dict([&] {
          pickle_.Word("filename").String(kOwnerFrameFile);
          pickle_.Word("line").Number(0);
          pickle_.Word("name").String(trace_.owners[owner]);
        });
      });
    });
  }

  // With no event, a free block.
  void WriteBlock(uint64_t address, uint64_t size, const TraceEvent* event) {
    if (size == 0) return;
    pickle_.Dict([&] {
      pickle_.Word("address").Number(address);
      pickle_.Word("size").Number(size);
      pickle_.Word("requested_size").Number(event == nullptr ? 0 : event->bytes);
      pickle_.Word("state").Word(event == nullptr ? "inactive" : "active_allocated");
      WriteFrames(event == nullptr ? 0 : event->owner);
    });
  }

  void WriteSegment(const Segment& segment) {
    uint64_t allocated = 0;
    uint64_t requested = 0;
    const auto write_blocks = [&] {
      uint64_t end = segment.range.address;
      for (; next_survivor_ < layout_.survivors.size(); ++next_survivor_) {
        const TraceEvent& event = trace_.events[layout_.survivors[next_survivor_]];
        const uint64_t address = layout_.addresses[event.block];
        if (address >= segment.range.end()) break;
        WriteBlock(end, address - end, nullptr);
        WriteBlock(address, ExtentOf(event.bytes), &event);
        end = address + ExtentOf(event.bytes);
        allocated += ExtentOf(event.bytes);
        requested += event.bytes;
      }
      WriteBlock(end, segment.range.end() - end, nullptr);
    };
    pickle_.Dict([&] {
      pickle_.Word("device").Number(0);
      pickle_.Word("address").Number(segment.range.address);
      pickle_.Word("total_size").Number(segment.range.bytes);
      pickle_.Word("stream").Number(segment.stream);
      pickle_.Word("segment_type").Word("large");
      pickle_.Word("segment_pool_id").ZeroPair();
      pickle_.Word("is_expandable").Bool(segment.expandable);
      pickle_.Word("blocks").List(write_blocks);
      pickle_.Word("allocated_size").Number(allocated);
      pickle_.Word("active_size").Number(allocated);
      pickle_.Word("requested_size").Number(requested);
      WriteFrames(0);
    });
  }

  void WriteBasics(const char* action, uint64_t size, uint64_t stream, int64_t time_ns, uint32_t owner) {
    pickle_.Word("action").Word(action);
    pickle_.Word("size").Number(size);
    pickle_.Word("stream").Number(stream);
    if (!trace_.times_ns.empty()) pickle_.Word("time_us").Number(time_ns / 1000);
    WriteFrames(owner);
  }

  int64_t TimeOf(uint64_t index) const {
    return trace_.times_ns.empty() ? 0 : trace_.times_ns[std::min<uint64_t>(index, trace_.times_ns.size() - 1)];
  }

  void WritePoolChanges(uint64_t until_event, int64_t time_ns) {
    for (; next_change_ < layout_.pool_changes.size(); ++next_change_) {
      const PoolChange& change = layout_.pool_changes[next_change_];
      if (change.before_event > until_event) return;
      pool_.Apply(change);
      const char* const gain = change.paged ? "segment_map" : "segment_alloc";
      const char* const loss = change.paged ? "segment_unmap" : "segment_free";
      pickle_.Dict([&] {
        WriteBasics(change.gained ? gain : loss, change.range.bytes, change.stream, time_ns, 0);
        pickle_.Word("addr").Number(change.range.address);
      });
    }
  }

  void WriteEvent(const char* action, uint64_t index, const TraceEvent& event) {
    pickle_.Dict([&] {
      WriteBasics(action, event.bytes, trace_.streams[event.stream], TimeOf(index), event.owner);
      pickle_.Word("addr").Number(layout_.addresses[event.block]);
      if (event.step != 0) pickle_.Word("step").Number(event.step);
      if (index < trace_.initial_events) pickle_.Word("already_live").Bool(true);
    });
  }

  void WriteFailure(const TraceFailure& failure) {
    // The source's pool shrinks before it fails, whereas a replay's grows for the event after.
    if (!layout_.replayed) WritePoolChanges(failure.before_event, failure.time_ns);
    const std::optional<uint64_t>& limit = record_.map.limit_bytes;
    pickle_.Dict([&] {
      WriteBasics("oom", std::min<uint64_t>(failure.bytes, INT64_MAX), trace_.streams[failure.stream], failure.time_ns,
                  failure.owner);
      // The viewer needs this key, known or not.
      pickle_.Word("device_free").Number(std::min(Excess(limit.value_or(0), pool_.bytes()), kMaxMemoryBytes));
      if (!limit) pickle_.Word("device_free_unknown").Bool(true);
      if (failure.step != 0) pickle_.Word("step").Number(failure.step);
    });
  }

  void WriteEntries() {
    const auto on_event = [&](uint64_t index, const TraceEvent& event) {
      WritePoolChanges(index, TimeOf(index));
      if (event.action == TraceAction::kFree) WriteEvent("free_requested", index, event);
      WriteEvent(event.action == TraceAction::kFree ? "free_completed" : "alloc", index, event);
    };
    const uint64_t end = trace_.events.size();
    WalkTrace(trace_, 0, end, on_event, [this](const TraceFailure& failure) { WriteFailure(failure); });
    WritePoolChanges(end, TimeOf(end));
  }

  const Record& record_;
  const EventTrace& trace_;
  const Layout& layout_;
  PickleWriter pickle_;
  std::vector<PickleWriter::Memo> frames_;  // By owner.
  SegmentSet pool_;
  size_t next_survivor_ = 0;
  size_t next_change_ = 0;
};

}  // namespace

absl::StatusOr<Exported> ExportSnapshot(const ExportJob& job) {
  const Record& record = job.record;
  BFC_ASSIGN_OR_RETURN(const Layout layout, LayOut(*record.trace));
  BFC_RETURN_IF_ERROR(Output::Fill(job.path, [&](Output& out) { SnapshotWriter(record, layout, out).Write(); }));

  Exported exported = {.paths = {job.path}};
  std::vector<std::string>& notes = exported.notes;
  if (layout.replayed) notes.emplace_back("The addresses and segments are from a replay by bfc.");
  if (MixesStreamsWithNone(*record.trace)) notes.emplace_back("A snapshot puts the calls with no stream on stream 0.");
  if (layout.segments_inferred) {
    notes.emplace_back("The segments are inferred: they are all the 2 MiB pages that a block ever touches.");
  }
  if (layout.placed_apart != 0) {
    notes.push_back("An extra segment holds " + Counted(layout.placed_apart, "block") + " of no size or no address.");
  }
  if (!record.trace->failures.empty() && !record.map.limit_bytes) {
    notes.emplace_back("The source has no limit, so the viewer shows 0 bytes free at a failure.");
  }
  if (!record.loss_warning.empty()) notes.emplace_back("A snapshot cannot hold the warning that events were lost.");
  if (record.trace->events.size() > kMostEventsReadBack) {
    notes.emplace_back("Every event is kept, but a snapshot this long may be too much for the viewer and for bfc.");
  }
  return exported;
}

}  // namespace bfc
