// Streams, and how a pool learns that their work is done. The CUDA backings bring their own
// Timeline; implement one only for streams of another kind.
//
// A program may destroy a stream at any time, so the pool passes a Stream to a Timeline only while the
// stream is known to exist:
//  - during the allocator call that named it,
//  - between KeepStream and ForgetStream, or
//  - between RecordStream and the free of that block.
//
// An implementation must be thread-safe: any method may be called from any thread, at the same time as
// any other. Only KindOf is called under the pool's allocation lock.
#ifndef BFC_TIMELINE_H_
#define BFC_TIMELINE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace bfc {

// A cudaStream_t or CUstream. On backings without a device, any number that names a stream.
struct Stream {
  explicit Stream(const void* cuda_stream) : handle(reinterpret_cast<uintptr_t>(cuda_stream)) {}
  Stream() = default;

  static Stream FromHandle(uintptr_t handle) {
    Stream stream;
    stream.handle = handle;
    return stream;
  }

  uintptr_t handle = 0;
};

// The state of a graph capture that a stream takes part in. Memory that a capture has used must stay reserved
// for as long as its graph can be launched, so the pool needs to know when that ends.
class Capture {
 public:
  virtual ~Capture() = default;

  // True until the capture ends. It may call the driver, but must not invalidate the capture.
  virtual bool IsOpen() = 0;
  // True once the graph and every executable made from it are destroyed, or the capture was aborted.
  // It must not block, or call the driver or the allocator.
  virtual bool IsGone() const = 0;
};

class Timeline {
 public:
  // A mark in a stream's work, such as a CUDA event. Never 0.
  using Fence = uintptr_t;

  enum class HandleKind {
    kOrdinary,   // Its owner may destroy it, and the value may then name a new stream.
    kPermanent,  // Always valid and always the same stream, like CUDA's legacy default stream.
    kPerThread,  // Names a different stream on each thread, so KeepStream cannot apply to it.
  };

  virtual ~Timeline() = default;

  // Decides from the handle's value alone. It must not call the driver.
  virtual HandleKind KindOf(Stream stream) const = 0;
  // 0 if the stream is not being captured, else a number unique to the capture.
  virtual absl::StatusOr<uint64_t> CaptureId(Stream stream) = 0;
  // An id that, unlike a handle, is never reused in this process. Never called on a stream that is being captured.
  virtual absl::StatusOr<uint64_t> StreamId(Stream stream) = 0;
  // Returns an object that tracks the capture that the stream is in.
  virtual absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream stream) = 0;

  // Returns a fence that passes when the work queued on the stream so far is done. If `reuse` is not 0, it is an
  // earlier fence that the new one replaces, and may be recorded again instead of making another.
  // kFailedPrecondition means that a capture, perhaps of another stream, forbids recording for now.
  virtual absl::StatusOr<Fence> Record(Stream stream, Fence reuse) = 0;
  // The pool no longer needs the fence. It may not have passed yet.
  virtual void Discard(Fence fence) = 0;
  // Whether the work before the fence is done. Never blocks.
  virtual absl::StatusOr<bool> HasPassed(Fence fence) = 0;
  // Makes the stream's later work wait for the fence, without blocking the host.
  virtual absl::Status Wait(Stream stream, Fence fence) = 0;
  // Blocks the host until the fence has passed.
  virtual absl::Status Block(Fence fence) = 0;
  // Blocks the host until all work queued so far, on every stream, is done.
  virtual absl::Status BlockOnAll() = 0;

  // If false, the pool never calls Wait, Block or BlockOnAll, and only polls with HasPassed. It then records a
  // fence at every free, since a fence that was recorded later would also wait for later work.
  // The result must never change.
  virtual bool can_wait() const { return true; }
};

}  // namespace bfc

#endif  // BFC_TIMELINE_H_
