// Two string helpers that the text readers share. They keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_SCAN_H_
#define BFC_TOOLS_CLI_READERS_SCAN_H_

#include <charconv>
#include <cstdint>
#include <string_view>

namespace bfc {

inline bool Contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Fails unless all of `text` is digits, and the number fits in 64 bits. Unlike abseil's parsers, it takes no sign,
// space or "0x".
inline bool ParseNumber(std::string_view text, uint64_t& value, int base = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_SCAN_H_
