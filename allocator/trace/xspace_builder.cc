// The field numbers here must match proto/xplane.proto. The tests check that by parsing every field back with the
// generated code.
#include "allocator/trace/xspace_builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/base/text.h"

namespace bfc {

int64_t XPlaneBuilder::Names::Id(std::string_view name) {
  if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
  names_.emplace_back(name);
  return ids_[names_.back()] = static_cast<int64_t>(names_.size());
}

void XPlaneBuilder::Names::Write(WireField map, WireWriter& out) const {
  for (size_t id = 1; id <= names_.size(); ++id) {
    out.Message(map, [&] {
      out.Integer({1, "key"}, id);
      out.Message({2, "value"}, [&] {
        out.Integer({1, "id"}, id);
        out.Text({2, "name"}, names_[id - 1]);
      });
    });
  }
}

void XPlaneBuilder::WriteStat(WireField field, const NamedStat& stat, WireWriter& out) {
  if (std::holds_alternative<std::monostate>(stat.value)) return;
  out.Message(field, [&] {
    out.Integer({1, "metadata_id"}, stat_names_.Id(stat.name));
    if (const auto* number = std::get_if<int64_t>(&stat.value)) {
      out.PresentInteger({4, "int64_value"}, *number);
    } else if (const auto* text = std::get_if<std::string_view>(&stat.value)) {
      stat.by_reference ? out.PresentInteger({7, "ref_value"}, stat_names_.Id(*text))
                        : out.PresentText({5, "str_value"}, *text);
    } else if (const auto* count = std::get_if<uint64_t>(&stat.value)) {
      out.PresentInteger({3, "uint64_value"}, *count);
    } else if (const auto* real = std::get_if<double>(&stat.value)) {
      out.PresentDouble({2, "double_value"}, *real);
    } else {
      out.PresentText({6, "bytes_value"}, std::get<XBytes>(stat.value).bytes);
    }
  });
}

void XPlaneBuilder::SetStat(const NamedStat& stat) {
  if (std::holds_alternative<std::monostate>(stat.value)) return;
  std::string& bytes = stats_[stat_names_.Id(stat.name)];
  bytes.clear();
  WireWriter out(bytes);
  WriteStat({6, "stats"}, stat, out);
}

XPlaneBuilder::Line* XPlaneBuilder::LineFor(std::string_view name, int64_t start_ps, int64_t end_ps) {
  const auto found = lines_by_name_.find(name);
  if (found == lines_by_name_.end()) {
    Line& line = lines_.emplace_back(Line{.name = std::string(name)});
    lines_by_name_[line.name] = {&line};
    return &line;
  }
  for (Line* line : found->second) {
    while (!line->open_ends.empty() && line->open_ends.back() <= start_ps) line->open_ends.pop_back();
    if (line->open_ends.empty() || end_ps <= line->open_ends.back()) return line;
  }
  if (found->second.size() == kMaxLinesPerName) return nullptr;
  lines_.push_back({.name = absl::StrCat(ToAbsl(name), " (", found->second.size() + 1, ")")});
  return found->second.emplace_back(&lines_.back());
}

void XPlaneBuilder::AddEvent(std::string_view line_name, std::string_view name, int64_t offset_ps, int64_t duration_ps,
                             absl::Span<const NamedStat> stats) {
  Line* const fitting = LineFor(line_name, offset_ps, offset_ps + duration_ps);
  // An event with no duration nests anywhere, so the second search cannot fail.
  Line& line = fitting != nullptr ? *fitting : *LineFor(line_name, offset_ps, offset_ps);
  const int64_t true_duration_ps = fitting != nullptr ? 0 : std::exchange(duration_ps, 0);
  if (duration_ps != 0) line.open_ends.push_back(offset_ps + duration_ps);
  line.end_ps = std::max(line.end_ps, offset_ps + duration_ps);

  WireWriter out(line.events);
  out.Message({4, "events"}, [&] {
    out.Integer({1, "metadata_id"}, event_names_.Id(name));
    out.PresentInteger({2, "offset_ps"}, offset_ps);
    out.Integer({3, "duration_ps"}, duration_ps);
    for (const NamedStat& stat : stats) WriteStat({4, "stats"}, stat, out);
    if (true_duration_ps != 0) WriteStat({4, "stats"}, {"true_duration_ps", true_duration_ps}, out);
  });
}

std::string XPlaneBuilder::AllButLines() const {
  std::string bytes;
  WireWriter out(bytes);
  out.Integer({1, "id"}, id_);
  out.Text({2, "name"}, name_);
  event_names_.Write({4, "event_metadata"}, out);
  stat_names_.Write({5, "stat_metadata"}, out);
  for (const auto& [id, stat] : stats_) bytes += stat;
  return bytes;
}

void XSpaceBuilder::AddWarning(const std::string& warning) {
  WireWriter(all_but_planes_).PresentText({3, "warnings"}, warning);
}

void XSpaceBuilder::AddHostname(const std::string& hostname) {
  WireWriter(all_but_planes_).PresentText({4, "hostnames"}, hostname);
}

XPlaneBuilder& XSpaceBuilder::Plane(std::string_view name) {
  for (XPlaneBuilder& plane : planes_) {
    if (plane.name_ == name) return plane;
  }
  return planes_.emplace_back(planes_.size() + 1, name);
}

absl::StatusOr<std::string> XSpaceBuilder::Finish() && {
  // A message's length comes before its contents. To avoid copying the events at each level of nesting, collect the
  // file as a list of pieces, fill in each plane's header once its size is known, and join the pieces at the end.
  std::vector<std::string> parts;
  uint64_t total = 0;
  for (XPlaneBuilder& plane : planes_) {
    const size_t first = parts.size();
    parts.emplace_back();
    parts.push_back(plane.AllButLines());
    int64_t id = 1000;  // On a device's plane, XProf merges some lines with small ids into others.
    for (XPlaneBuilder::Line& line : plane.lines_) {
      std::string head;
      WireWriter out(head);
      out.Integer({1, "id"}, ++id);
      out.Text({2, "name"}, line.name);
      out.Integer({3, "timestamp_ns"}, timestamp_ns_);
      out.Integer({9, "duration_ps"}, line.end_ps);
      out.Integer({10, "display_id"}, id);
      WireWriter(parts.back()).Header({3, "lines"}, head.size() + line.events.size());
      parts.back() += head;
      parts.push_back(std::move(line.events));
      parts.emplace_back();
    }
    uint64_t bytes = 0;
    for (size_t i = first; i < parts.size(); ++i) bytes += parts[i].size();
    WireWriter(parts[first]).Header({1, "planes"}, bytes);
    total += parts[first].size() + bytes;
  }
  total += parts.emplace_back(std::move(all_but_planes_)).size();
  if (total > kLargestXSpace) {
    return absl::OutOfRangeError(absl::StrCat("the XSpace would take ", FormatBytes(total), ", over protobuf's 2 GiB"));
  }
  std::string space;
  space.reserve(total);
  for (std::string& part : parts) space += std::exchange(part, {});
  return space;
}

}  // namespace bfc
