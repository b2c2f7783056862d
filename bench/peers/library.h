// A shared library whose symbols are kept apart from the rest of the process. It is never unloaded.
#ifndef BFC_BENCH_PEERS_LIBRARY_H_
#define BFC_BENCH_PEERS_LIBRARY_H_

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace peers {

class Library {
 public:
  explicit Library(const std::string& path, int flags = 0)
      : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | flags)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <typename Function>
  Function* Find(const std::string& name) const {
    void* const symbol = dlsym(handle_, name.c_str());
    if (symbol == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_;
};

}  // namespace peers

#endif  // BFC_BENCH_PEERS_LIBRARY_H_
