#include "allocator/growth/budget.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "allocator/base/align.h"
#include "allocator/base/status_macros.h"
#include "allocator/base/text.h"

namespace bfc {

absl::StatusOr<uint64_t> Budget::DeviceRoom() {
  if (overcommits_ && limits_.headroom == 0) return UINT64_MAX;
  BFC_ASSIGN_OR_RETURN(const std::optional<DeviceTotals> totals, backing_.Totals());
  overcommits_ = !totals || totals->overcommits;
  if (!totals || (overcommits_ && limits_.headroom == 0)) return UINT64_MAX;
  return SaturatingSub(totals->free_bytes, limits_.headroom);
}

absl::Status Budget::DeviceRefusal(uint64_t bytes, uint64_t room) const {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the pool needs ", FormatBytes(bytes), " more, and the device has ", FormatBytes(room), " to give",
      limits_.headroom == 0 ? "" : absl::StrCat(" beyond the headroom of ", FormatBytes(limits_.headroom))));
}

}  // namespace bfc
