#include "allocator/base/text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "allocator/base/format.h"

namespace bfc {
namespace {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not start with a character.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7f >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if ((text[i] & 0xc0) != 0x80) return {};
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
  return {code, bytes};
}

bool SteersTerminal(char32_t code) {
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
    if (character.bytes > 1 && SteersTerminal(character.code)) {
      out += Formatted("\\u%04x", static_cast<uint32_t>(character.code));
    } else if (character.bytes == 0 || SteersTerminal(character.code)) {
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
