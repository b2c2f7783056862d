// Your own backing, streams and callbacks, to give to BfcAllocator::Create.
//
// The callbacks run on threads that are calling the allocator, with no lock held, so they may call the
// allocator themselves.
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

// What on_out_of_memory is told about a failed request.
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
  // Replaces the backing that the option `backing` names.
  std::shared_ptr<Backing> backing;
  // Replaces the Timeline that comes with the backing.
  std::shared_ptr<Timeline> timeline;

  // on_pressure and on_out_of_memory run on the thread that made the request. They do not recurse: if one of
  // them makes a request to this allocator and it fails, neither is called again. A request to another
  // allocator still triggers that allocator's callbacks.

  // A request is about to fail. Free what you can and return true to have it tried again.
  std::function<bool(size_t bytes)> on_pressure;
  // A request has failed, and its dump is on disk.
  std::function<void(const OutOfMemory&)> on_out_of_memory;
  // The pool has gained or released a region, or a run of pages. These calls come in order and one at a
  // time, but only after the change, and perhaps on another thread that is using the allocator. To act
  // before memory is first used or while it is still mapped, wrap the result of MakeBacking.
  // The last releases are reported by the allocator's destructor, and those calls must not use the allocator.
  std::function<void(AddressRange)> on_region_gained;
  std::function<void(AddressRange)> on_region_released;
};

}  // namespace bfc

#endif  // BFC_HOOKS_H_
