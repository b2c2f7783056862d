#include "tools/cli/explain/judgement.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/text.h"
#include "allocator/dump/diagnosis.h"
#include "tools/cli/analysis/obstacles.h"
#include "tools/cli/analysis/pages.h"
#include "tools/cli/analysis/regions.h"
#include "tools/cli/readers/torch_device.h"

namespace bfc {
namespace {

// A request above this is too large whatever the device's size.
constexpr uint64_t kLargestDevice = kTiB;

uint64_t PagedLimit(const MemoryMap& map, bool streams_finished) {
  const bool paged = map.page_bytes != 0;
  // Counting in the smallest pages keeps the sum from overflowing, however large the request.
  const uint64_t unit = paged ? SmallestPageBytes(map) : kUsualPage;
  const uint64_t request = map.failure->rounded_bytes;
  uint64_t units = request / unit + (request % unit != 0);
  // A map does not say where the pins are, so take the worst case, in which their pages hold no block.
  if (paged) units += map.failure->pinned_bytes / unit;
  uint64_t uncounted = 0;  // The first unit past those counted.
  for (const MapChunk& chunk : map.chunks) {
    if (chunk.state == ChunkState::kFree || (streams_finished && chunk.state == ChunkState::kPending)) continue;
    if (chunk.size == 0) continue;
    const uint64_t page = paged ? map.PageBytesAt(chunk.address) : unit;
    const uint64_t end = ((chunk.end() - 1) / page + 1) * (page / unit);
    units += Excess(end, std::max(uncounted, AlignDown(chunk.address, page) / unit));
    uncounted = std::max(uncounted, end);
  }
  return std::min(units, UINT64_MAX / unit) * unit;
}

void Lacks(const char* fact, std::string sentence, Explanation& out) {
  out.verdict = Verdict::kUnknown;
  out.missing.emplace_back(fact);
  out.causes.push_back(std::move(sentence));
}

bool HoleFits(const MemoryMap& map, const Explanation& out) {
  return out.knows_largest_free && out.usage.largest_free_bytes >= map.failure->rounded_bytes;
}

bool LimitAllowsGrowth(const MemoryMap& map, const Usage& usage) {
  return Excess(*map.limit_bytes, usage.pool_bytes()) >= map.failure->rounded_bytes;
}

void NoteMissingLimit(const MemoryMap& map, Explanation& out) {
  Lacks("limit", "The pool's limit is not known: give it with --limit.", out);
  if (!map.failure || !out.knows_largest_free || out.usage.pool_bytes() == 0 || HoleFits(map, out)) return;
  MapHeader supposed = map;
  supposed.limit_bytes = out.usage.pool_bytes();
  out.causes.push_back(absl::StrCat("If the pool could not grow past its ", FormatBytes(out.usage.pool_bytes()),
                                    ", the verdict would be ", ToAbsl(VerdictName(Judge(supposed, out.usage))), "."));
}

// Of a request that the limit has room for.
bool WouldFit(const MemoryMap& map, const Usage& usage, Explanation& out) {
  if (out.knows_largest_free && usage.largest_free_bytes >= map.failure->rounded_bytes) return true;
  if (map.growth == "fixed") return usage.pool_bytes() == 0;
  // The allocators that name their growth give idle pages and regions back to make room.
  const bool can_grow = map.page_bytes != 0
                            ? PagedLimit(map, /*streams_finished=*/false) <= *map.limit_bytes
                            : LimitAllowsGrowth(map, usage) || (!map.growth.empty() && FindObstacles(map).empty() &&
                                                                usage.pending_bytes == 0 && usage.graph_bytes == 0);
  if (can_grow) out.caveats.emplace_back("The pool would need more from the device, which could refuse.");
  return can_grow;
}

// A pool waits for its streams before it fails a request.
bool WouldFitAfterStreams(const MemoryMap& map, Explanation& out) {
  if (out.usage.pending_bytes == 0) return false;
  MemoryMap later = map;
  later.chunks.clear();
  for (const ChunkSpan region : SplitByRegion(map)) {
    for (size_t i = region.first; i < region.last; ++i) {
      MapChunk chunk = map.chunks[i];
      if (chunk.state == ChunkState::kPending) chunk.state = ChunkState::kFree;
      if (i != region.first && chunk.state == ChunkState::kFree && later.chunks.back().state == ChunkState::kFree) {
        later.chunks.back().size += chunk.size;
      } else {
        later.chunks.push_back(chunk);
      }
    }
  }
  return WouldFit(later, SumUsage(later), out);
}

// Puts PyTorch's own rules in place of a sentence that would seem to contradict itself.
void NameTorchsRules(const MemoryMap& map, Explanation& out) {
  const uint64_t request = map.failure->rounded_bytes;
  const uint64_t room = Excess(*map.limit_bytes, out.usage.pool_bytes());
  if (TorchKeptABlockApart(out, request)) {
    out.causes.front() =
        absl::StrCat("A block of ", FormatBytes(out.usage.largest_free_bytes),
                     " is free, but not for this request, and the pool may grow by only ", FormatBytes(room), ".");
  }
  if (room >= request && room < TorchSegmentBytes(request)) {
    out.causes.push_back(absl::StrCat("PyTorch takes a segment of ", FormatBytes(TorchSegmentBytes(request)),
                                      " from the device for a request of this size."));
  }
}

// For a request that the limit has room for, which Judge calls fragmented unless told otherwise.
// Returns false, having given the verdict, if the cause is neither that nor a refusal, or may not be.
bool SettleRefusal(Record& record, Doubt doubt, Explanation& out) {
  MemoryMap& map = record.map;
  const bool fits_now = doubt == Doubt::kFailure && WouldFit(map, out.usage, out);
  if (fits_now || (doubt == Doubt::kFailure && WouldFitAfterStreams(map, out))) {
    out.verdict = Verdict::kNoFailure;
    out.causes.push_back(absl::StrCat("A request for ", FormatBytes(map.failure->rounded_bytes),
                                      fits_now ? " would fit." : " would fit once the streams finish."));
    map.failure.reset();
    return false;
  }
  // bfc may need an alignment, and PyTorch keeps each free block for one stream and one range of sizes.
  if (HoleFits(map, out) && !out.replayed && out.framework != Framework::kBfc && out.framework != Framework::kPyTorch) {
    out.verdict = Verdict::kUnknown;
    out.causes.push_back(absl::StrCat("A free block of ", FormatBytes(out.usage.largest_free_bytes),
                                      " could hold the request, so this map does not show why it failed. Another "
                                      "thread may have freed it since, or the request was a different one."));
    return false;
  }
  if (record.pool_size_missing) {
    Lacks(
        "free_bytes",
        "The limit has room for the request, so the pool was fragmented or the device refused it more. To tell "
        "which, add the log's pool line: \"Total bytes in pool\", \"total_region_allocated_bytes_\" or \"pool size\".",
        out);
    return false;
  }
  if (doubt != Doubt::kRefusal || map.failure->backing_refused) return true;
  if (!out.knows_free) {
    Lacks("free_bytes",
          "The limit has room for the request. Without the pool's size, fragmentation cannot be told from a refusal "
          "by the device.",
          out);
    return false;
  }
  // An allocator asks the device for more whenever its limit allows.
  const uint64_t request = map.failure->rounded_bytes;
  map.failure->backing_refused = Excess(*map.limit_bytes, out.usage.pool_bytes()) >=
                                 (out.framework == Framework::kPyTorch ? TorchSegmentBytes(request) : request);
  return true;
}

}  // namespace

uint64_t PagedLimitFor(const MemoryMap& map) { return PagedLimit(map, /*streams_finished=*/true); }

bool TorchKeptABlockApart(const Explanation& explanation, uint64_t request) {
  return explanation.framework == Framework::kPyTorch && !explanation.replayed && explanation.knows_largest_free &&
         explanation.usage.largest_free_bytes >= request;
}

void JudgeRecord(Record& record, Doubt doubt, Explanation& out) {
  MemoryMap& map = record.map;
  if (!map.failure && !record.request_missing) {
    out.verdict = Verdict::kNoFailure;
    return;
  }
  if (!map.failure) Lacks("request", "The file does not record the request that failed: give it with --request.", out);
  if (!map.limit_bytes) NoteMissingLimit(map, out);
  const bool too_large = map.failure && map.limit_bytes && map.failure->rounded_bytes > *map.limit_bytes;
  if (!out.knows_in_use && !too_large) Lacks("bytes_in_use", "The file does not say how much was in use.", out);
  if (too_large && out.limit_inferred && map.failure->rounded_bytes <= kLargestDevice) {
    Lacks("limit",
          absl::StrCat("PyTorch could have had only ", FormatBytes(*map.limit_bytes),
                       ". Either the device is too small or others hold it: give its size with --limit."),
          out);
  }
  if (!out.missing.empty()) return;

  if (out.knows_free && out.usage.pool_bytes() > *map.limit_bytes) {
    out.caveats.push_back(absl::StrCat("The pool is ", FormatBytes(out.usage.pool_bytes() - *map.limit_bytes),
                                       " larger than the limit, so the limit is probably wrong."));
  }
  const Verdict first = Judge(map, out.usage);
  if ((first == Verdict::kFragmented || first == Verdict::kDeviceRefused) && !SettleRefusal(record, doubt, out)) return;
  out.verdict = Judge(map, out.usage);
  if (out.verdict == Verdict::kFragmented && !out.knows_largest_free) {
    out.causes = {absl::StrCat("The limit leaves ", FormatBytes(*map.limit_bytes - out.usage.bytes_in_use),
                               ", but not in one piece.")};
  } else if (out.verdict == Verdict::kDeviceRefused && !out.knows_free) {
    out.causes = {absl::StrCat("The limit of ", FormatBytes(*map.limit_bytes), " has room, but the device refused.")};
  } else {
    out.causes = ExplainVerdict(map, out.usage, FindPagePins(map));
    if (out.verdict == Verdict::kFragmented && out.framework == Framework::kPyTorch && !out.replayed) {
      NameTorchsRules(map, out);
    }
  }
  if (doubt == Doubt::kFailure) out.caveats.emplace_back("No request had failed. The verdict is on the one given.");
}

}  // namespace bfc
