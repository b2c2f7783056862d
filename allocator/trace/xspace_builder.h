// Builds an XSpace, XProf's profile format. An XSpace holds planes (a host or a device), which hold lines (a thread or
// a stream), which hold events with named values called stats.
//
// Callers refer to everything by name. The builder assigns the ids, writes the metadata tables, and keeps the format's
// rule that events on one line either nest or do not overlap. Each event is serialised as it is added, since as a
// protobuf message it would take ten times the memory. Not thread-safe.
#ifndef BFC_ALLOCATOR_TRACE_XSPACE_BUILDER_H_
#define BFC_ALLOCATOR_TRACE_XSPACE_BUILDER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/base/wire_writer.h"
#include "allocator/trace/xvalue.h"

namespace bfc {

// The most that protobuf can parse.
inline constexpr uint64_t kLargestXSpace = (uint64_t{1} << 31) - 1;

// Text must be valid UTF-8. A stat with no value is left out.
struct NamedStat {
  std::string_view name;
  XValue value;
  // Stores the string once and refers to it, for one that is long and often repeated. Not every viewer follows
  // references.
  bool by_reference = false;
};

class XPlaneBuilder {
 public:
  XPlaneBuilder(int64_t id, std::string_view name) : id_(id), name_(name) {}

  // Replaces an earlier stat of the same name.
  void SetStat(const NamedStat& stat);

  // Add a line's events in order of their start, and the outer one first if two start together. An event that would
  // overlap another without nesting goes on an overflow line, named "NAME (2)", "NAME (3)" and so on. When those run
  // out, it is written with no duration, and its real one goes in the stat `true_duration_ps`.
  void AddEvent(std::string_view line, std::string_view name, int64_t offset_ps, int64_t duration_ps,
                absl::Span<const NamedStat> stats = {});

 private:
  friend class XSpaceBuilder;

  struct Line {
    std::string name;
    std::string events;              // Serialised, each with its tag.
    std::vector<int64_t> open_ends;  // The ends of the events that are still open, outermost first.
    int64_t end_ps = 0;
  };

  // Interns the names of a plane's events, or of its stats, and writes them as a metadata table. Ids count from 1.
  class Names {
   public:
    int64_t Id(std::string_view name);
    void Write(WireField map, WireWriter& out) const;

   private:
    std::deque<std::string> names_;
    std::unordered_map<std::string_view, int64_t> ids_;  // The keys view `names_`.
  };

  static constexpr size_t kMaxLinesPerName = 8;

  // The first line of this name on which the event nests, adding one if needed. Null if no more may be added.
  Line* LineFor(std::string_view name, int64_t start_ps, int64_t end_ps);
  void WriteStat(WireField field, const NamedStat& stat, WireWriter& out);
  std::string AllButLines() const;

  const int64_t id_;
  const std::string name_;
  Names event_names_;
  Names stat_names_;
  std::map<int64_t, std::string> stats_;  // By id. Serialised, each with its tag.
  std::deque<Line> lines_;
  std::unordered_map<std::string_view, std::vector<Line*>> lines_by_name_;  // The keys view `lines_`.
};

class XSpaceBuilder {
 public:
  // Every line gets the same `timestamp_ns`, because XProf orders memory events by their offsets and ignores the
  // line's.
  explicit XSpaceBuilder(int64_t timestamp_ns) : timestamp_ns_(timestamp_ns) {}

  // Makes the plane on first use.
  XPlaneBuilder& Plane(std::string_view name);
  void AddWarning(const std::string& warning);
  void AddHostname(const std::string& hostname);

  // The serialised XSpace, or an error if it is over kLargestXSpace.
  absl::StatusOr<std::string> Finish() &&;

 private:
  const int64_t timestamp_ns_;
  std::string all_but_planes_;  // Serialised.
  std::deque<XPlaneBuilder> planes_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_TRACE_XSPACE_BUILDER_H_
