// Your own backing, streams and callbacks, to give to BfcAllocator::Create.
#ifndef BFC_HOOKS_H_
#define BFC_HOOKS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "bfc/backing.h"
#include "bfc/timeline.h"
#include "bfc/verdict.h"

namespace bfc {

struct OutOfMemory {
  Verdict verdict = Verdict::kUnknown;
  uint64_t requested_bytes = 0;
  std::string message;
  // Empty if no dump was written.
  std::string dump_path;
  // Writes this failure's dump to a path of your choice. Valid only until the callback returns.
  std::function<absl::Status(const std::string& path)> dump_to;
};

// Every member is optional.
struct Hooks {
  // In place of the `backing` option.
  std::shared_ptr<Backing> backing;
  // In place of the backing's own streams.
  std::shared_ptr<Timeline> timeline;

  // The callbacks run with no lock held, and may call the allocator. The first two run on the thread
  // that made the request, and are not triggered by a request that fails inside either. Another
  // allocator's callbacks are.

  // A request is about to fail. Free what you can and return true to have it tried again.
  std::function<bool(size_t bytes)> on_pressure;
  // A request has failed, and its dump is on disk.
  std::function<void(const OutOfMemory&)> on_out_of_memory;
  // The pool has gained or released a region, or a run of pages. These come in order and one at a
  // time, but after the fact, and perhaps on another thread that is using the allocator. To act
  // before memory is first used or while it is still mapped, wrap the result of MakeBacking.
  // The last releases come from the allocator's destructor, when it may no longer be called.
  std::function<void(AddressRange)> on_region_gained;
  std::function<void(AddressRange)> on_region_released;
};

}  // namespace bfc

#endif  // BFC_HOOKS_H_
