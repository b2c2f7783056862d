// Appends protobuf's wire format to a string. Not thread-safe.
//
// The allocator writes its files with this rather than with generated classes, so that libbfc.so links no protobuf.
// The program that loads it may have its own. A second copy of a schema would then abort the process, and a second
// copy of the protobuf library might.
#ifndef BFC_ALLOCATOR_BASE_WIRE_WRITER_H_
#define BFC_ALLOCATOR_BASE_WIRE_WRITER_H_

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace bfc {

// A field's number. Its name in the schema is there only to make the calling code readable.
struct WireField {
  consteval WireField(uint32_t number, const char* /*name*/) : number(number) {}

  uint32_t number;
};

class WireWriter {
 public:
  explicit WireWriter(std::string& out) : out_(out) {}

  // For plain fields, which leave out a default value. A signed number is given in two's complement.
  void Integer(WireField field, uint64_t value) {
    if (value != 0) PresentInteger(field, value);
  }
  void Text(WireField field, std::string_view text) {
    if (!text.empty()) PresentText(field, text);
  }
  void Float(WireField field, float value) {
    if (value != 0) Fixed(field, kFixed32, std::bit_cast<uint32_t>(value));
  }

  // For optional, oneof and repeated fields, which are written even if they have the default value.
  void PresentInteger(WireField field, uint64_t value) { Tagged(field, kVarint, value); }
  void PresentDouble(WireField field, double value) { Fixed(field, kFixed64, std::bit_cast<uint64_t>(value)); }
  void PresentText(WireField field, std::string_view text) {
    Header(field, text.size());
    out_ += text;
  }

  // `fill` writes the message's fields to this writer.
  template <typename Fill>
  void Message(WireField field, Fill fill) {
    // The length is not known until the fields are written. Most messages need only one byte for it, so one is set
    // aside, and a longer message is shifted along afterwards.
    Header(field, 0);
    const size_t start = out_.size();
    fill();
    char length[kLongestVarint];
    const char* const end = PutVarint(out_.size() - start, length);
    if (end == length + 1) {
      out_[start - 1] = length[0];
    } else {
      out_.replace(start - 1, 1, length, end - length);
    }
  }

  // Starts a message whose bytes the caller will add.
  void Header(WireField field, uint64_t bytes) { Tagged(field, kLengthDelimited, bytes); }

 private:
  enum Type : uint32_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };
  static constexpr size_t kLongestVarint = 10;

  static char* PutVarint(uint64_t value, char* at) {
    for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
    *at++ = static_cast<char>(value);
    return at;
  }

  void Tagged(WireField field, Type type, uint64_t value) {
    char bytes[2 * kLongestVarint];
    out_.append(bytes, PutVarint(value, PutVarint(field.number << 3 | type, bytes)) - bytes);
  }

  template <typename Bits>
  void Fixed(WireField field, Type type, Bits bits) {
    char bytes[kLongestVarint + sizeof(bits)];
    char* end = PutVarint(field.number << 3 | type, bytes);
    for (size_t i = 0; i < sizeof(bits); ++i) *end++ = static_cast<char>(bits >> 8 * i);
    out_.append(bytes, end - bytes);
  }

  std::string& out_;
};

}  // namespace bfc

#endif  // BFC_ALLOCATOR_BASE_WIRE_WRITER_H_
