#include "tools/cli/readers/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "absl/base/macros.h"
#include "absl/cleanup/cleanup.h"
#include "allocator/base/status_macros.h"
#include "tools/cli/readers/errors.h"

namespace bfc {
namespace {

constexpr size_t kBufferBytes = 64 * kKiB;

// Returns the decompressed size. `out` gets all of the data if that size is at most `keep_bytes`, and a part otherwise.
absl::StatusOr<uint64_t> Inflate(std::string_view bytes, uint64_t max_bytes, uint64_t keep_bytes, std::string& out) {
  z_stream stream = {};
  constexpr int kGzipWrapper = 16;
  if (inflateInit2(&stream, MAX_WBITS + kGzipWrapper) != Z_OK) return absl::InternalError("cannot start zlib");
  const absl::Cleanup end = [&stream] { inflateEnd(&stream); };
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = bytes.size();

  std::string buffer(kBufferBytes, '\0');
  uint64_t total = 0;
  while (true) {
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    const size_t read = bytes.size() - stream.avail_in;
    if (result != Z_OK && result != Z_STREAM_END) {
      return BadInput("byte ", read, ": the gzip data is ",
                      stream.msg == nullptr ? "truncated" : absl::StrCat("corrupt (", stream.msg, ")"));
    }
    const size_t written = buffer.size() - stream.avail_out;
    total += written;
    if (total > max_bytes) return TooLarge("the decompressed size", max_bytes);
    if (total > max_bytes / 8 && total > read * kMaxGzipRatio) {
      return BadInput("the decompressed size is over the limit of ", kMaxGzipRatio, " times the compressed size");
    }
    if (total <= keep_bytes) out.append(buffer, 0, written);
    if (result == Z_STREAM_END) {
      // Another member may follow. Trailing zeros are not one: block devices and tar pad files with them.
      if (bytes.find_first_not_of('\0', read) == std::string_view::npos) return total;
      inflateReset(&stream);
    }
  }
}

}  // namespace

bool IsGzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

absl::StatusOr<std::string> Gunzip(std::string_view bytes, uint64_t max_bytes) {
  ABSL_ASSERT(bytes.size() <= kMaxFileBytes);  // zlib counts its input in 32 bits.
  // Data that expands more than real files do is only measured in the first pass, so that refusing a decompression
  // bomb takes little memory. If it is within the limits, a second pass keeps it.
  constexpr uint64_t kUsualRatio = 32;
  const uint64_t keep_bytes = bytes.size() * kUsualRatio;
  std::string out;
  BFC_ASSIGN_OR_RETURN(const uint64_t total, Inflate(bytes, max_bytes, keep_bytes, out));
  if (total > keep_bytes) {
    out.clear();
    out.reserve(total);
    BFC_RETURN_IF_ERROR(Inflate(bytes, max_bytes, total, out).status());
  }
  return out;
}

}  // namespace bfc
