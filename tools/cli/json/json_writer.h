// JsonWriter: how the command writes JSON, for --json, Perfetto traces and the report's data.
//
// It adapts RapidJSON's streaming writer, which does the syntax, the escapes and the numbers, to this project's types.
// It streams because a tree of a million chunks would take a gigabyte.
//
// A writer produces one object and a newline, and has passed all of it to the sink when the outermost Object returns.
// The output is printable ASCII whatever bytes the strings hold, so it is safe on a terminal. Integers are exact.
// Not thread-safe.
#ifndef BFC_TOOLS_CLI_JSON_JSON_WRITER_H_
#define BFC_TOOLS_CLI_JSON_JSON_WRITER_H_

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

// RapidJSON 1.1.0 adds to a null pointer when it first sizes its stack, which is harmless, but which UBSan reports.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include "rapidjson/writer.h"
#ifdef __clang__
#pragma clang attribute pop
#endif

namespace bfc {

class JsonWriter {
 public:
  // `sink` has a method Write(std::string_view), and must outlive the writer.
  template <typename Sink>
  explicit JsonWriter(Sink& sink) : stream_{[&sink](std::string_view text) { sink.Write(text); }}, writer_(stream_) {}

  // Starts a member of the open object. Follow it with Value, Object or List. `key` must be ASCII.
  JsonWriter& Key(std::string_view key);

  // Bytes that are not UTF-8 become U+FFFD.
  void Value(std::string_view text);
  void Value(std::nullopt_t) { writer_.Null(); }

  template <std::integral T>
  void Value(T number) {
    if constexpr (std::same_as<T, bool>) {
      writer_.Bool(number);
    } else if constexpr (std::signed_integral<T>) {
      writer_.Int64(number);
    } else {
      writer_.Uint64(number);
    }
  }

  template <typename T>
  void Value(const std::optional<T>& value) {
    value ? Value(*value) : Value(std::nullopt);
  }

  // A number that is already in decimal digits, for a fraction that a double would round.
  void Decimal(std::string_view digits) { writer_.RawValue(digits.data(), digits.size(), rapidjson::kNumberType); }

  template <typename T>
  void Member(std::string_view key, const T& value) {
    Key(key).Value(value);
  }

  // The member is always written, and is null unless `known`.
  void MemberOrNull(std::string_view key, bool known, uint64_t value) {
    Member(key, known ? std::optional(value) : std::nullopt);
  }

  void Object(std::invocable auto write_members) {
    writer_.StartObject();
    write_members();
    EndObject();
  }

  template <typename T, typename WriteMembers>
  void ObjectOrNull(const std::optional<T>& value, WriteMembers write_members) {
    value ? Object([&] { write_members(*value); }) : Value(std::nullopt);
  }

  void List(std::invocable auto write_elements) {
    writer_.StartArray();
    write_elements();
    writer_.EndArray();
  }

  template <typename Range, typename WriteElement>
  void List(const Range& range, WriteElement write_element) {
    List([&] {
      for (const auto& element : range) write_element(element);
    });
  }

  template <typename T>
  void List(const std::vector<T>& values) {
    List(values, [this](const T& value) { Value(value); });
  }

  // Puts the next element, or the closing bracket, on a new line, so that a large file can be searched by line.
  void BreakLine() { stream_.break_line = true; }

 private:
  // RapidJSON's output stream concept, which hands the text to the sink in large pieces.
  struct Stream {
    using Ch = char;

    void Put(char c) {
      if (break_line && c != ',') {
        break_line = false;
        Append('\n');
      }
      if (c != '\x7f') return Append(c);
      // DEL is the one control character that RapidJSON does not escape.
      for (const char escaped : std::string_view("\\u007f")) Append(escaped);
    }
    void Append(char c) {
      if (size == buffer.size()) Flush();
      buffer[size++] = c;
    }
    void Flush();
    // RapidJSON 1.1.0's ASCII encoder can find this function only through its argument's type.
    friend void PutUnsafe(Stream& stream, char c) { stream.Put(c); }

    std::function<void(std::string_view)> write;
    std::array<char, 16 << 10> buffer = {};
    size_t size = 0;
    bool break_line = false;
  };

  void EndObject();

  Stream stream_;
  rapidjson::Writer<Stream, rapidjson::UTF8<>, rapidjson::ASCII<>> writer_;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_JSON_JSON_WRITER_H_
