// Output: streams a conversion to a file or to standard output, so that the result need not fit in memory.
//
// Writes return no error. After the first failure the rest are dropped, and WriteTo reports it. Not thread-safe.
#ifndef BFC_TOOLS_CLI_CONVERT_OUTPUT_H_
#define BFC_TOOLS_CLI_CONVERT_OUTPUT_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

struct z_stream_s;

namespace bfc {

class Output {
 public:
  // Opens `path`, calls `write` to produce the contents, and closes it. "-" is standard output, and a name that ends in
  // ".gz" is compressed. A file appears whole or not at all. kCancelled means that the reader of a pipe has gone.
  static absl::Status WriteTo(const std::string& path, absl::FunctionRef<void(Output&)> write);

  void Write(std::string_view bytes);

  // Writes the parts as absl::StrCat would join them.
  template <typename... Parts>
  void Print(const Parts&... parts) {
    absl::StrAppend(&buffer_, parts...);
    Write({});  // Sends the buffer if it is now full.
  }

 private:
  Output(int fd, z_stream_s* gzip) : fd_(fd), gzip_(gzip) {}

  // Returns 0 or an errno.
  static int WriteToDescriptor(int fd, bool gzip, absl::FunctionRef<void(Output&)> write);
  // Writes to the descriptor, through gzip if that is on. `last` ends the gzip stream.
  void Send(std::string_view bytes, bool last);

  const int fd_;
  z_stream_s* const gzip_;
  std::string buffer_;
  int error_ = 0;  // The errno of the first write that failed.
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONVERT_OUTPUT_H_
