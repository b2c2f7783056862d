// The command's terminal output: buffered standard output, tables, and a progress bar on standard error.
//
// Nothing here escapes text, so anything that came from a file must go through Printable first. Each class gives its
// own threading rule.
#ifndef BFC_TOOLS_CLI_CONSOLE_CONSOLE_H_
#define BFC_TOOLS_CLI_CONSOLE_CONSOLE_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "allocator/base/mutex.h"

namespace bfc {

enum class Style { kHeading, kBad, kGood, kWarning };

// Buffered standard output. After a write fails, further output is dropped, and Flush reports that first error.
// Not thread-safe.
class Console {
 public:
  Console();

  void Write(std::string_view text);
  void Line(std::string_view text = "");
  // Writes a line that starts with "Note: ".
  void Note(std::string_view text);
  // Returns `text` in colour if standard output is a terminal and NO_COLOR is not set, and otherwise unchanged.
  std::string Styled(Style style, std::string_view text) const;
  // `alignment` has an 'l' or an 'r' for each column, and every row has that many cells. The first row is the heading.
  // A column with nothing under its heading is left out.
  void Table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

  // Call it last, since the destructor does not. kCancelled means that the reader of a pipe has gone.
  absl::Status Flush();

 private:
  const bool colour_;
  std::string buffer_;
  int error_ = 0;
};

// A progress bar on standard error, if that is a terminal. It appears once its task has lasted half a second, and is
// erased on destruction. If several are nested, only the outermost shows.
//
// A thread of its own draws the bar, so print nothing while one exists. Set may be called from any thread.
class Progress {
 public:
  explicit Progress(std::string task);
  ~Progress();

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // Until this is first called, the bar shows activity but no percentage.
  void Set(uint64_t done, uint64_t total);

 private:
  void Draw();

  const std::string task_;
  // Negative until Set is called.
  std::atomic<int> percent_ = -1;
  Mutex mutex_;
  std::condition_variable_any wake_;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread painter_;
};

// A number with thousands separators: "27,934".
std::string FormatCount(uint64_t number);

// A size with no rounding, which the user can paste into an option: "882MiB", "1000".
std::string ExactSize(uint64_t bytes);

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONSOLE_CONSOLE_H_
