// Helpers for walking a protobuf message one field at a time, which lets an error name a byte offset and lets a
// recognizer look at the first fields only. They keep no state, so any thread may call them.
#ifndef BFC_TOOLS_CLI_READERS_WIRE_FORMAT_H_
#define BFC_TOOLS_CLI_READERS_WIRE_FORMAT_H_

#include <algorithm>
#include <climits>
#include <cstdint>
#include <string_view>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace bfc {

// The tag that precedes a field of message or string type.
constexpr uint32_t MessageTag(int field) {
  return field << 3 | google::protobuf::internal::WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
}

// A stream over `bytes`, which must outlive it. Protobuf counts in `int`, so the stream ends after 2 GiB.
inline google::protobuf::io::CodedInputStream WireStream(std::string_view bytes) {
  return google::protobuf::io::CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                std::min<size_t>(bytes.size(), INT_MAX));
}

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_WIRE_FORMAT_H_
