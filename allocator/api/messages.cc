// BfcAllocator's methods that take or give a message: all of the library that needs protobuf.
#include "allocator/api/serialized.h"
#include "bfc/allocator.h"

namespace bfc {

proto::MemoryDump BfcAllocator::RecordMemoryMap() const {
  proto::MemoryDump dump;
  // Only a map of over 2 GiB can fail, and half of one would mislead.
  if (!dump.ParseFromString(SerializeMemoryMap(*pool_))) dump.Clear();
  return dump;
}

absl::Status BfcAllocator::StartTrace(const proto::TraceOpts& options) {
  return StartPoolTrace(*pool_,
                        {.steps = options.use_step_profiler(),
                         .labels = options.use_kernel_profiler(),
                         .work = options.use_extended_profiler(),
                         .streams = options.use_gpu_profiler(),
                         .stacks = options.use_sample_profiler()},
                        options.duration());
}

absl::StatusOr<proto::XSpace> BfcAllocator::StopTrace() {
  proto::XSpace space;
  absl::Status status = StopPoolTrace(*pool_, [&space](const std::string& bytes) {
    return space.ParseFromString(bytes) ? absl::OkStatus() : absl::InternalError("the trace is not a valid XSpace");
  });
  if (!status.ok()) return status;
  return space;
}

}  // namespace bfc
