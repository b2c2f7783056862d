// Formats sizes and users' text for messages, terminals and file names.
//
// A label or a path from a user may hold any bytes. The functions that take such text accept all of it, and return
// valid UTF-8. They keep no state, so any thread may call them.
#ifndef BFC_ALLOCATOR_BASE_TEXT_H_
#define BFC_ALLOCATOR_BASE_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/string_view.h"

namespace bfc {

// Debian builds abseil with its own string_view type, which has no implicit conversion to or from the standard one.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view ToStd(absl::string_view text) { return {text.data(), text.size()}; }

// "512 B", "14 MiB", "1.25 GiB".
std::string FormatBytes(uint64_t bytes);

// "1 block", "2 blocks".
std::string Counted(uint64_t count, std::string_view noun);

// Replaces each byte that is not valid UTF-8 with U+FFFD. The result has at most `max_bytes`, and only whole
// characters.
std::string ValidUtf8(std::string_view text, size_t max_bytes = SIZE_MAX);

// One line that is safe on a terminal: control characters, direction overrides and bytes that are
// not UTF-8 become escapes. Text past `max_bytes` becomes "...".
std::string Printable(std::string_view text, size_t max_bytes = SIZE_MAX);

// Printable, in double quotes.
std::string Quoted(std::string_view text, size_t max_bytes = 80);

// The first 64 bytes of `text`, with all but ASCII letters, digits and "-" replaced by "_", for use in a file's name.
std::string FileNamePart(std::string_view text);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_TEXT_H_
