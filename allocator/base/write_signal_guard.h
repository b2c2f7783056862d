// Keeps a write that fails from killing the program.
//
// The kernel answers a write past `ulimit -f` with SIGXFSZ, and one to a closed pipe with SIGPIPE, and by default
// both end the process. While a guard exists, its thread's writes only return EFBIG or EPIPE. Other threads are not
// affected, and a program that has set a handler for one of the signals still gets it.
#ifndef BFC_ALLOCATOR_BASE_WRITE_SIGNAL_GUARD_H_
#define BFC_ALLOCATOR_BASE_WRITE_SIGNAL_GUARD_H_

#include <csignal>

namespace bfc {

class WriteSignalGuard {
 public:
  WriteSignalGuard();
  ~WriteSignalGuard();

  WriteSignalGuard(const WriteSignalGuard&) = delete;
  WriteSignalGuard& operator=(const WriteSignalGuard&) = delete;

 private:
  sigset_t discarded_;
  sigset_t outer_mask_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_WRITE_SIGNAL_GUARD_H_
