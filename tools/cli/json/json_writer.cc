#include "tools/cli/json/json_writer.h"

#include <algorithm>

#include "allocator/base/text.h"

namespace bfc {

JsonWriter& JsonWriter::Key(std::string_view key) {
  writer_.Key(key.data(), key.size());
  return *this;
}

void JsonWriter::Value(std::string_view text) {
  // RapidJSON gives up in the middle of a string that is not UTF-8. Nearly every string is ASCII, and needs no copy.
  const bool ascii = std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
  if (ascii && !text.empty()) {
    writer_.String(text.data(), text.size());
  } else {
    const std::string valid = ValidUtf8(text);
    writer_.String(valid.data(), valid.size());
  }
}

void JsonWriter::EndObject() {
  writer_.EndObject();
  if (!writer_.IsComplete()) return;
  stream_.Put('\n');
  stream_.Flush();
}

void JsonWriter::Stream::Flush() {
  write({buffer.data(), size});
  size = 0;
}

}  // namespace bfc
