#include "tools/cli/convert/output.h"

#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "allocator/base/atomic_file.h"

#define ZLIB_CONST
#include "zlib.h"

namespace bfc {
namespace {

constexpr size_t kBufferBytes = 64 << 10;

}  // namespace

absl::Status Output::WriteTo(const std::string& path, absl::FunctionRef<void(Output&)> write) {
  if (path != "-") {
    return WriteFileAtomically(path, FileAccess::kUsual,
                               [&](int fd) { return WriteToDescriptor(fd, path.ends_with(".gz"), write); });
  }
  const int error = WriteToDescriptor(STDOUT_FILENO, false, write);
  if (error == EPIPE) return absl::CancelledError("the pipe was closed");
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, "cannot write to standard output");
}

int Output::WriteToDescriptor(int fd, bool gzip, absl::FunctionRef<void(Output&)> write) {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  z_stream stream{};
  // Use the fastest level: higher ones take three times as long, and make the file only a fifth smaller.
  if (gzip && deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK) {
    return ENOMEM;
  }
  const absl::Cleanup end_stream = [&] {
    if (gzip) deflateEnd(&stream);
  };
  Output output(fd, gzip ? &stream : nullptr);
  write(output);
  output.Send(output.buffer_, true);
  return output.error_;
}

void Output::Write(std::string_view bytes) {
  do {
    const std::string_view piece = bytes.substr(0, kBufferBytes);
    bytes.remove_prefix(piece.size());
    buffer_ += piece;
    if (buffer_.size() >= kBufferBytes) {
      Send(buffer_, false);
      buffer_.clear();
    }
  } while (!bytes.empty());
}

void Output::Send(std::string_view bytes, bool last) {
  if (error_ != 0) return;
  if (gzip_ == nullptr) {
    error_ = WriteAll(fd_, bytes);
    return;
  }
  gzip_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
  gzip_->avail_in = bytes.size();
  char packed[kBufferBytes];
  do {
    gzip_->next_out = reinterpret_cast<Bytef*>(packed);
    gzip_->avail_out = sizeof(packed);
    deflate(gzip_, last ? Z_FINISH : Z_NO_FLUSH);
    error_ = WriteAll(fd_, {packed, sizeof(packed) - gzip_->avail_out});
  } while (error_ == 0 && gzip_->avail_out == 0);
}

}  // namespace bfc
