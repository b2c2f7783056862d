// The part of the C ABI that belongs to a thread: its last error, and its stack of labels.
#include <pthread.h>

#include <deque>
#include <memory>
#include <new>
#include <string>

#include "allocator/api/c_errors.h"
#include "allocator/base/text.h"
#include "bfc/bfc.h"
#include "bfc/label.h"

namespace bfc {
namespace {

// What the ABI keeps for a thread. It hangs from a pthread key, not a thread_local, so that calls
// from static and thread-local destructors still find it.
struct ThreadState {
  std::string error;
  std::deque<ScopedLabel> labels;

  static ThreadState& Get() {
    static const pthread_key_t key = [] {
      pthread_key_t made;
      if (pthread_key_create(&made, Destroy) != 0) throw std::bad_alloc();
      return made;
    }();
    if (void* state = pthread_getspecific(key)) return *static_cast<ThreadState*>(state);
    auto state = std::make_unique<ThreadState>();
    if (pthread_setspecific(key, state.get()) != 0) throw std::bad_alloc();
    return *state.release();
  }

  static void Destroy(void* state);
};

thread_local const char* last_error = "";
thread_local int last_error_code = 0;

void ThreadState::Destroy(void* state) {
  last_error = "";
  const std::unique_ptr<ThreadState> owned(static_cast<ThreadState*>(state));
  // Innermost first, or the thread would end with a label that is then never reclaimed.
  while (!owned->labels.empty()) owned->labels.pop_back();
}

}  // namespace

int Fail(int code, std::string_view message) {
  try {
    last_error = ThreadState::Get().error.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "the host is out of memory";
  }
  return last_error_code = code;
}

int Fail(const absl::Status& status) {
  const int code = absl::IsInvalidArgument(status)     ? BFC_ERROR_INVALID
                   : absl::IsResourceExhausted(status) ? BFC_ERROR_OUT_OF_MEMORY
                   : absl::IsDataLoss(status)          ? BFC_ERROR_DAMAGED
                                                       : BFC_ERROR_OTHER;
  return Fail(code, ToStd(status.message()));
}

extern "C" {

const char* bfc_last_error(void) { return last_error; }

int bfc_last_error_code(void) { return last_error_code; }

int bfc_push_label(const char* name) {
  return Guarded([=] {
    ThreadState::Get().labels.emplace_back(std::string_view(name != nullptr ? name : ""));
    return absl::OkStatus();
  });
}

int bfc_pop_label(void) {
  return Guarded([] {
    std::deque<ScopedLabel>& labels = ThreadState::Get().labels;
    if (labels.empty()) return absl::InvalidArgumentError("bfc_pop_label: this thread has pushed no label");
    labels.pop_back();
    return absl::OkStatus();
  });
}

void bfc_set_step(uint64_t step) { SetStep(step); }

}  // extern "C"
}  // namespace bfc
