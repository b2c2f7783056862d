// The grammar of an option's value, with one overload of ReadValue for each type that Options has.
//
// Each returns false if the text is not a value of that type. Whether the value is in range is for the table
// to say (option_table.cc). Case never matters, except in free text. These have no state, and are thread-safe.
#ifndef BFC_ALLOCATOR_OPTIONS_OPTION_VALUES_H_
#define BFC_ALLOCATOR_OPTIONS_OPTION_VALUES_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "bfc/options.h"

namespace bfc {

bool ReadValue(absl::string_view text, BackingKind& value);
bool ReadValue(absl::string_view text, Growth& value);
bool ReadValue(absl::string_view text, Split& value);
bool ReadValue(absl::string_view text, bool& value);
bool ReadValue(absl::string_view text, int& value);
// A count or a size, such as "4000", "8GiB" or "1.5 G". Every unit is a power of 1024.
bool ReadValue(absl::string_view text, uint64_t& value);
// A size, or a share such as "80%".
bool ReadValue(absl::string_view text, Size& value);
// A time with its unit, such as "50ms".
bool ReadValue(absl::string_view text, std::chrono::nanoseconds& value);
// Names joined by "+", or "all" or "none".
bool ReadValue(absl::string_view text, TraceParts& value);
bool ReadValue(absl::string_view text, std::string& value);

// The words that ReadValue takes.
std::string NameOf(BackingKind value);
std::string NameOf(Growth value);
std::string NameOf(Split value);

}  // namespace bfc

#endif  // BFC_ALLOCATOR_OPTIONS_OPTION_VALUES_H_
