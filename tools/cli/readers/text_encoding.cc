#include "tools/cli/readers/text_encoding.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/limits.h"

namespace bfc {
namespace {

// iconv takes the byte order from the mark, and drops the mark.
absl::StatusOr<std::string> ToUtf8(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return absl::ErrnoToStatus(errno, "cannot convert the text to UTF-8");
  const absl::Cleanup close = [converter] { iconv_close(converter); };
  // Two bytes of input never take more than three in UTF-8, so one call converts everything.
  std::string text(bytes.size() / 2 * 3, '\0');
  char *in = bytes.data(), *out = text.data();
  size_t in_left = bytes.size(), out_left = text.size();
  if (iconv(converter, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1)) {
    return BadInput("byte ", in - bytes.data(), ": the ", encoding, " text is ",
                    errno == EINVAL ? "truncated" : "corrupt");
  }
  text.resize(out - text.data());
  text.shrink_to_fit();
  if (text.size() > kMaxFileBytes) return TooLarge("the text", kMaxFileBytes);
  return text;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  using std::string_view_literals::operator""sv;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return ToUtf8(bytes, "UTF-32");
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return ToUtf8(bytes, "UTF-16");
  if (constexpr std::string_view kMark = "\xef\xbb\xbf"; bytes.starts_with(kMark)) bytes.erase(0, kMark.size());
  return bytes;
}

}  // namespace bfc
