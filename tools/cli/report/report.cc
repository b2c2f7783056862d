#include "tools/cli/report/report.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "allocator/base/align.h"
#include "allocator/base/text.h"
#include "tools/cli/analysis/pages.h"
#include "tools/cli/analysis/regions.h"
#include "tools/cli/report/assets.h"
#include "tools/cli/report/encoding.h"
#include "tools/cli/report/history.h"

namespace bfc {
namespace {

// page/data.js describes the result of every Encode function.

struct OwnerRow {
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  uint64_t largest = 0;
  uint64_t padding = 0;
  uint64_t obstacle_bytes = 0;
  uint64_t age = 0;  // As from EncodeAge.
};

Json EncodeLines(const std::vector<std::string>& lines) {
  std::vector<Json> texts;
  texts.reserve(lines.size());
  for (const std::string& line : lines) texts.push_back(Json::Text(line));
  return Json::Array(texts);
}

// One more than the actions since the chunk's own, or 0 if unknown.
uint64_t EncodeAge(const MapChunk& chunk, const MapHeader& header) {
  return chunk.action_count == 0 ? 0 : Excess(header.action_count, chunk.action_count) + 1;
}

Json EncodeOwners(const MemoryMap& map, const std::vector<size_t>& obstacles) {
  std::vector<OwnerRow> owners(map.owners.size());
  for (const MapChunk& chunk : map.chunks) {
    if (chunk.state != ChunkState::kLive) continue;
    OwnerRow& owner = owners[chunk.owner];
    owner.bytes += chunk.size;
    ++owner.blocks;
    owner.largest = std::max(owner.largest, chunk.size);
    if (chunk.requested_size != 0) owner.padding += Excess(chunk.size, chunk.requested_size);
    owner.age = std::max(owner.age, EncodeAge(chunk, map));
  }
  for (const size_t i : obstacles) owners[map.chunks[i].owner].obstacle_bytes += map.chunks[i].size;

  PackedRows rows;
  for (const OwnerRow& owner : owners) {
    rows.Add({owner.bytes, owner.blocks, owner.largest, owner.padding, owner.obstacle_bytes, owner.age});
  }
  return Json::Object({{"names", EncodeLines(map.owners)}, {"totals", rows.ToJson()}});
}

Json EncodeBins(const MemoryMap& map) {
  PackedRows rows;
  for (const BinUsage& bin : SumBins(map)) rows.Add({bin.bytes_in_use, bin.bytes, bin.chunks_in_use, bin.chunks});
  return rows.ToJson();
}

// Chunks go without addresses, which the page adds up from the start of each region.
Json EncodeMap(const MemoryMap& map, const std::vector<size_t>& obstacles) {
  PackedRows chunks;
  PackedRows details;
  PackedRows regions;
  std::unordered_map<uint64_t, uint64_t> step_indexes;
  std::vector<Json> steps;
  for (const ChunkSpan region : SplitByRegion(map)) {
    const uint64_t address = map.chunks[region.first].address;
    regions.Add({region.first, address >> 32, address & UINT32_MAX});
  }
  for (const MapChunk& chunk : map.chunks) {
    chunks.Add({chunk.size, uint64_t{chunk.owner} * 4 + static_cast<uint64_t>(chunk.state)});
    if (chunk.state == ChunkState::kFree) continue;
    const auto [step, is_new] = step_indexes.try_emplace(chunk.step, steps.size());
    if (is_new) steps.push_back(Json::Text(std::to_string(chunk.step)));
    const uint64_t padding = chunk.requested_size == 0 ? 0 : Excess(chunk.size, chunk.requested_size);
    details.Add({padding, EncodeAge(chunk, map), step->second});
  }
  PackedRows obstacle_rows;
  for (const size_t i : obstacles) obstacle_rows.Add({i});
  return Json::Object({{"chunks", chunks.ToJson()},
                       {"details", details.ToJson()},
                       {"regions", regions.ToJson()},
                       {"obstacles", obstacle_rows.ToJson()},
                       {"steps", Json::Array(steps)}});
}

Json EncodeCurve(const UsageCurve& curve) {
  if (curve.points.empty()) return Json::Null();
  PackedRows points;
  uint64_t time = 0;
  for (const CurvePoint& point : curve.points) points.Add({point.time - std::exchange(time, point.time), point.bytes});
  PackedRows failures;
  for (const CurveFailure& failure : curve.failures) {
    failures.Add({failure.point.time, failure.point.bytes, failure.request_bytes});
  }
  return Json::Object({{"points", points.ToJson()},
                       {"failures", failures.ToJson()},
                       {"samples", Json::Number(curve.samples)},
                       {"runLength", Json::Number(curve.run_length)},
                       {"overwritten", Json::Number(curve.overwritten)},
                       {"fromTrace", Json::Bool(curve.from_trace)}});
}

Json EncodeUsage(const std::optional<Usage>& usage, bool knows_free) {
  if (!usage) return Json::Null();
  return Json::Object({{"inUse", Json::Number(usage->bytes_in_use)},
                       {"requested", Json::Number(usage->requested_bytes)},
                       {"pending", Json::Number(usage->pending_bytes)},
                       {"graphHeld", Json::Number(usage->graph_bytes)},
                       {"free", Json::Number(usage->free_bytes)},
                       {"largestFree", Json::Number(usage->largest_free_bytes)},
                       {"blocks", Json::Number(usage->chunks_in_use)},
                       {"holes", Json::Number(usage->chunks_free)},
                       {"knowsFree", Json::Bool(knows_free)}});
}

Json EncodeRequest(const std::optional<FailedRequest>& request) {
  if (!request) return Json::Null();
  return Json::Object({{"bytes", Json::Number(request->requested_bytes)},
                       {"rounded", Json::Number(request->rounded_bytes)},
                       {"owner", Json::Text(request->owner)}});
}

Json EncodeSettings(const MapHeader& header) {
  std::vector<std::string> settings;
  if (!header.backing.empty()) settings.push_back("backing=" + header.backing);
  if (!header.growth.empty()) settings.push_back("growth=" + header.growth);
  if (!header.split.empty()) settings.push_back("split=" + header.split);
  if (header.page_bytes != 0) settings.push_back("pages of " + FormatBytes(header.page_bytes));
  if (SmallestPageBytes(header) != header.page_bytes) {
    settings.push_back("small blocks on pages of " + FormatBytes(header.small_page_bytes));
  }
  if (header.page_moves != 0) settings.push_back(Counted(header.page_moves, "page move"));
  if (header.device_ordinal) settings.push_back(absl::StrCat("device ", *header.device_ordinal));
  if (header.process && header.process->rank) settings.push_back(absl::StrCat("rank ", *header.process->rank));
  return EncodeLines(settings);
}

// The moment of a trace that its owners and bins are shown for: the last failure, or else the peak.
uint64_t TellingTime(const UsageCurve& curve) {
  if (!curve.failures.empty()) return curve.failures.back().point.time;
  const auto by_bytes = [](const CurvePoint& a, const CurvePoint& b) { return a.bytes < b.bytes; };
  return std::max_element(curve.points.begin(), curve.points.end(), by_bytes)->time;
}

Json EncodeSection(const ReportSection& section) {
  const Record& record = *section.record;
  const MemoryMap& map = record.map;
  std::optional<Usage> usage = record.stated_usage;
  if (!usage && record.has_chunks) usage = SumUsage(map);

  const UsageCurve curve = MakeUsageCurve(record);
  const bool blocks_from_trace = !record.has_chunks && curve.from_trace;
  const MemoryMap traced = blocks_from_trace ? BlocksLiveAt(*record.trace, TellingTime(curve)) : MemoryMap();
  const MemoryMap& blocks = record.has_chunks ? map : traced;

  return Json::Object({{"explanation", EncodeLines(section.explanation)},
                       {"caveats", EncodeLines(record.caveats)},
                       {"settings", EncodeSettings(map)},
                       {"request", EncodeRequest(map.failure)},
                       {"limit", Json::Number(map.limit_bytes)},
                       {"usage", EncodeUsage(usage, !record.stated_usage || record.states_free_bytes)},
                       {"map", record.has_chunks ? EncodeMap(map, section.obstacles) : Json::Null()},
                       {"curve", EncodeCurve(curve)},
                       {"blocksFromTrace", Json::Bool(blocks_from_trace)},
                       {"owners", EncodeOwners(blocks, section.obstacles)},
                       {"bins", EncodeBins(blocks)}});
}

void AppendData(const std::string& id, const Json& data, std::string& page) {
  absl::StrAppend(&page, "<script type=\"application/json\" id=\"", id, "\">", data.text(), "</script>\n");
}

}  // namespace

std::string RenderReport(std::string_view title, const std::vector<ReportSection>& sections, size_t opening) {
  std::string page(kPageBeforeData);
  std::vector<Json> entries;
  for (const ReportSection& section : sections) {
    // An element each, so that the page parses only the section that it shows.
    AppendData(absl::StrCat("record-", entries.size()), EncodeSection(section), page);
    const MemoryMap& map = section.record->map;
    entries.push_back(Json::Object({{"number", Json::Number(section.number)},
                                    {"name", Json::Text(map.allocator_name)},
                                    {"request", EncodeRequest(map.failure)}}));
  }
  AppendData("contents",
             Json::Object(
                 {{"title", Json::Text(title)}, {"records", Json::Array(entries)}, {"opening", Json::Number(opening)}}),
             page);
  page += kPageAfterData;
  return page;
}

}  // namespace bfc
