#include "tools/cli/console/console.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/base/macros.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/atomic_file.h"
#include "allocator/base/text.h"

namespace bfc {
namespace {

constexpr size_t kBufferBytes = 256 << 10;

// How many Progress objects exist. Only the first draws.
std::atomic<int> progress_depth = 0;

std::string_view GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsTerminal(int fd) { return isatty(fd) != 0 && GetEnv("TERM") != "dumb"; }

// Counts code points, by skipping UTF-8's continuation bytes.
size_t CountCharacters(std::string_view utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

Console::Console() : colour_(IsTerminal(STDOUT_FILENO) && GetEnv("NO_COLOR").empty()) {}

void Console::Write(std::string_view text) {
  buffer_ += text;
  if (buffer_.size() >= kBufferBytes) Flush().IgnoreError();  // The last Flush reports it.
}

void Console::Line(std::string_view text) {
  Write(text);
  Write("\n");
}

void Console::Note(std::string_view text) { Line(Styled(Style::kWarning, "Note: ").append(text)); }

std::string Console::Styled(Style style, std::string_view text) const {
  constexpr std::array kCodes = {"1", "1;31", "1;32", "33"};
  if (!colour_) return std::string(text);
  return absl::StrCat("\x1b[", kCodes[static_cast<size_t>(style)], "m", ToAbsl(text), "\x1b[0m");
}

void Console::Table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  ABSL_ASSERT(std::all_of(rows.begin(), rows.end(), [&](const auto& row) { return row.size() == alignment.size(); }));
  std::vector<size_t> widths(alignment.size());
  for (size_t column = 0; column < widths.size(); ++column) {
    size_t& width = widths[column];
    for (size_t row = 1; row < rows.size(); ++row) width = std::max(width, CountCharacters(rows[row][column]));
    if (width != 0) width = std::max(width, CountCharacters(rows[0][column]));
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string padding(widths[column] - CountCharacters(row[column]), ' ');
      const bool right = alignment[column] == 'r';
      absl::StrAppend(&line, "  ", right ? padding : "", row[column], right ? "" : padding);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    if (!line.empty()) Line(line);
  }
}

absl::Status Console::Flush() {
  if (error_ == 0) error_ = WriteAll(STDOUT_FILENO, buffer_);
  buffer_.clear();
  if (error_ == EPIPE) return absl::CancelledError("standard output was closed");
  return error_ == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error_, "cannot write to standard output");
}

Progress::Progress(std::string task) : task_(std::move(task)) {
  if (progress_depth++ == 0 && IsTerminal(STDERR_FILENO)) painter_ = std::thread([this] { Draw(); });
}

Progress::~Progress() {
  --progress_depth;
  if (!painter_.joinable()) return;
  {
    MutexLock hold(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  painter_.join();
}

void Progress::Set(uint64_t done, uint64_t total) {
  percent_.store(done >= total ? 100 : static_cast<int>(100 * done / total), std::memory_order_relaxed);
}

void Progress::Draw() {
  constexpr int kCells = 25;
  MutexLock hold(mutex_);
  const auto is_finished = [this] {
    mutex_.AssumeHeld();
    return finished_;
  };
  int frame = 0;
  for (; !wake_.wait_for(mutex_, std::chrono::milliseconds(frame == 0 ? 500 : 100), is_finished); ++frame) {
    const int percent = percent_.load(std::memory_order_relaxed);
    std::string bar(kCells, ' ');
    if (percent < 0) {
      bar[frame % kCells] = '#';
    } else {
      std::fill_n(bar.begin(), percent * kCells / 100, '#');
    }
    WriteAll(STDERR_FILENO,
             absl::StrCat("\r", task_, " [", bar, "]", percent < 0 ? "" : absl::StrCat(" ", percent, "%"), "\x1b[K"));
  }
  if (frame != 0) WriteAll(STDERR_FILENO, "\r\x1b[K");
}

std::string FormatCount(uint64_t number) {
  std::string text = absl::StrCat(number);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string ExactSize(uint64_t bytes) {
  constexpr std::array kUnits = {"", "KiB", "MiB", "GiB"};
  size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return absl::StrCat(bytes, kUnits[unit]);
}

}  // namespace bfc
