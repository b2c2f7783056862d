// Writes one JSON value to the console as it goes, since a tree of a million chunks would take a gigabyte.
//
// The output is ASCII and valid whatever bytes the strings hold. Members go inside Object, elements inside List.
#ifndef BFC_TOOLS_CLI_CONSOLE_JSON_WRITER_H_
#define BFC_TOOLS_CLI_CONSOLE_JSON_WRITER_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tools/cli/console/console.h"

namespace bfc {

class JsonWriter {
 public:
  explicit JsonWriter(Console& console) : console_(console) {}

  // Takes a string, an integer, a bool, std::nullopt, or an optional of those.
  template <typename T>
  void Member(std::string_view key, const T& value) {
    Key(key).Value(value);
  }

  // Null unless `known`.
  void MemberIf(std::string_view key, bool known, uint64_t value) {
    Member(key, known ? std::optional(value) : std::nullopt);
  }

  // Follow it with Value, Object or List.
  JsonWriter& Key(std::string_view key);

  template <typename WriteMembers>
  void Object(WriteMembers write) {
    Open("{");
    write();
    Close("}");
  }

  template <typename T, typename WriteMembers>
  void ObjectOrNull(const std::optional<T>& value, WriteMembers write) {
    value ? Object([&] { write(*value); }) : Value(std::nullopt);
  }

  template <typename Range, typename WriteElement>
  void List(const Range& range, WriteElement write) {
    Open("[");
    for (const auto& element : range) write(element);
    Close("]");
  }

  template <typename Range>
  void List(const Range& range) {
    List(range, [&](const auto& element) { this->Value(element); });
  }

  void Value(std::string_view text);
  void Value(std::nullopt_t) { Token("null"); }

  template <std::integral T>
  void Value(T number) {
    if constexpr (std::same_as<T, bool>) {
      Token(number ? "true" : "false");
    } else {
      Token(std::to_string(number));
    }
  }

  template <typename T>
  void Value(const std::optional<T>& value) {
    value ? Value(*value) : Value(std::nullopt);
  }

 private:
  void Token(std::string_view token);
  void Open(std::string_view bracket);
  void Close(std::string_view bracket);

  Console& console_;
  int depth_ = 0;
  bool needs_comma_ = false;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_CONSOLE_JSON_WRITER_H_
