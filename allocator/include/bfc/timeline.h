// Streams, and how a pool learns that their work is done. The CUDA backings bring their own
// Timeline; implement one only for streams of another kind.
//
// Any method may be called from any thread, at the same time as any other, and never under the
// pool's allocation lock. A Stream is passed only while its user vouches for it: during the call
// that named it, between KeepStream and ForgetStream, or between RecordStream and the free.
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

// One stream's part in one graph capture.
class Capture {
 public:
  virtual ~Capture() = default;

  // The capture has not ended. May call the driver, but never spoils the capture.
  virtual bool IsOpen() = 0;
  // The graph and every executable made from it are gone, or the capture was aborted. Calls nothing.
  virtual bool IsGone() const = 0;
};

class Timeline {
 public:
  // A mark in a stream's work, such as a CUDA event. Never 0.
  using Fence = uintptr_t;

  enum class HandleKind {
    kOrdinary,   // Its owner may destroy it, and the value may then name a new stream.
    kPermanent,  // Always valid and always the same stream, like CUDA's legacy default stream.
    kPerThread,  // Names a different stream on each thread, so it can never be kept.
  };

  virtual ~Timeline() = default;

  // Calls nothing.
  virtual HandleKind KindOf(Stream stream) const = 0;
  // 0 if the stream is not being captured, else a number unique to the capture.
  virtual absl::StatusOr<uint64_t> CaptureId(Stream stream) = 0;
  // Unique for the life of the process. Never called on a stream that is being captured.
  virtual absl::StatusOr<uint64_t> StreamId(Stream stream) = 0;
  // Starts to follow the capture that the stream is in.
  virtual absl::StatusOr<std::unique_ptr<Capture>> Follow(Stream stream) = 0;

  // Marks the work queued so far. Moves `reuse` there if it is not 0; otherwise makes a new fence.
  // kFailedPrecondition means that a capture, perhaps of another stream, bars this for now.
  virtual absl::StatusOr<Fence> Record(Stream stream, Fence reuse) = 0;
  // The pool is done with the fence, passed or not.
  virtual void Discard(Fence fence) = 0;
  // Never blocks.
  virtual absl::StatusOr<bool> HasPassed(Fence fence) = 0;
  // Makes the stream's later work wait for the fence, without blocking the host.
  virtual absl::Status Wait(Stream stream, Fence fence) = 0;
  // Blocks the host until the fence has passed.
  virtual absl::Status Block(Fence fence) = 0;
  // Blocks the host until all work queued so far, on every stream, is done.
  virtual absl::Status BlockOnAll() = 0;

  // If false, the three above are never called, and only HasPassed ends a free. The pool then fences
  // every free at once, so that none is held up by a later one. Never changes.
  virtual bool can_wait() const { return true; }
};

}  // namespace bfc

#endif  // BFC_TIMELINE_H_
