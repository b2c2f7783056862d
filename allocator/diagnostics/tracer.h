// Starts, stops and saves a pool's trace.
//
// A pool has at most one trace at a time. One that the program starts is kept until the program stops it and takes it.
// One that the option trace starts is saved by the tracer itself: when its time is up, after a failure, when the pool
// is destroyed, or when the process exits.
//
// Thread-safe. Callers hold none of the pool's locks.
#ifndef BFC_ALLOCATOR_DIAGNOSTICS_TRACER_H_
#define BFC_ALLOCATOR_DIAGNOSTICS_TRACER_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "allocator/diagnostics/pool_view.h"

namespace bfc {

class Tracer {
 public:
  // `state` is the one that `pool` shows.
  Tracer(PoolState& state, const PoolView& pool);
  // Saves the trace that the options asked for.
  ~Tracer();

  // Starts the trace that the options ask for, if any.
  absl::Status StartFromOptions() ABSL_LOCKS_EXCLUDED(allocation_lock);
  absl::Status Start(const TraceSettings& settings) ABSL_LOCKS_EXCLUDED(allocation_lock);
  // Passes the serialised XSpace to `deliver`. If that fails, the trace is kept for another Stop.
  absl::Status Stop(absl::FunctionRef<absl::Status(const std::string&)> deliver) ABSL_LOCKS_EXCLUDED(allocation_lock);

  // Saves the options' trace as it stands, since the program may be about to die.
  void SaveAfterFailure() ABSL_LOCKS_EXCLUDED(allocation_lock);
  // A trace belongs to the parent, so a child drops it. Call while the child has one thread.
  void AbandonAfterFork() ABSL_LOCKS_EXCLUDED(allocation_lock);

 private:
  class Session;

  PoolState& state_;
  const PoolView pool_;
  std::unique_ptr<Session> session_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_DIAGNOSTICS_TRACER_H_
