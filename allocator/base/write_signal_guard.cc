#include "allocator/base/write_signal_guard.h"

#include <pthread.h>

#include <cerrno>
#include <ctime>
#include <initializer_list>

namespace bfc {

WriteSignalGuard::WriteSignalGuard() {
  sigset_t pending;
  sigpending(&pending);
  sigemptyset(&discarded_);
  for (const int number : {SIGXFSZ, SIGPIPE}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // A signal that is pending already is the program's own, and must still reach it.
    if (action.sa_handler == SIG_DFL && sigismember(&pending, number) == 0) sigaddset(&discarded_, number);
  }
  // The kernel sends both to the thread that wrote, so its mask is enough. Ignoring them would change every thread.
  pthread_sigmask(SIG_BLOCK, &discarded_, &outer_mask_);
}

WriteSignalGuard::~WriteSignalGuard() {
  const timespec no_wait = {};
  while (sigtimedwait(&discarded_, nullptr, &no_wait) > 0 || errno == EINTR) {
  }
  pthread_sigmask(SIG_SETMASK, &outer_mask_, nullptr);
}

}  // namespace bfc
