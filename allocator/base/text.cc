#include "allocator/base/text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/base/macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/format.h"
#include "utf8.h"

namespace bfc {
namespace {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not start with valid UTF-8.
};

Character FirstCharacter(std::string_view text) {
  ABSL_ASSERT(!text.empty());
  constexpr size_t kLongestCharacter = 4;
  const char* const start = text.data();
  if (utf8::find_invalid(start, start + std::min(text.size(), kLongestCharacter)) == start) return {};
  const char* end = start;
  const char32_t code = utf8::unchecked::next(end);
  return {code, static_cast<size_t>(end - start)};
}

// Whether printing the character could move a terminal's cursor, break the line or reverse the direction of text.
bool IsControl(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = (static_cast<int>(std::bit_width(bytes | 1)) - 1) / 10;
  const double value = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << (10 * unit));
  return Formatted("%.*g %s", value < 10 ? 3 : 4, value, kUnits[unit]);
}

std::string Counted(uint64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", ToAbsl(noun), count == 1 ? "" : "s");
}

std::string ValidUtf8(std::string_view text, size_t max_bytes) {
  std::string out;
  while (!text.empty()) {
    const size_t bytes = FirstCharacter(text).bytes;
    const std::string_view piece = bytes == 0 ? "\xef\xbf\xbd" : text.substr(0, bytes);
    if (out.size() + piece.size() > max_bytes) break;
    out += piece;
    text.remove_prefix(bytes == 0 ? 1 : bytes);
  }
  return out;
}

std::string Printable(std::string_view text, size_t max_bytes) {
  std::string out;
  while (!text.empty()) {
    if (out.size() >= max_bytes) return out + "...";
    const Character character = FirstCharacter(text);
    if (character.bytes > 1 && IsControl(character.code)) {
      out += Formatted("\\u%04x", static_cast<uint32_t>(character.code));
    } else if (character.bytes == 0 || IsControl(character.code)) {
      out += Formatted("\\x%02x", static_cast<unsigned char>(text[0]));
    } else {
      out += text.substr(0, character.bytes);
    }
    text.remove_prefix(character.bytes == 0 ? 1 : character.bytes);
  }
  return out;
}

std::string Quoted(std::string_view text, size_t max_bytes) {
  return absl::StrCat("\"", Printable(text, max_bytes), "\"");
}

std::string FileNamePart(std::string_view text) {
  constexpr size_t kLongest = 64;
  std::string part(text.substr(0, kLongest));
  std::replace_if(part.begin(), part.end(), [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
  return part;
}

}  // namespace bfc
