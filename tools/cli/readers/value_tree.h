// ValueTree: plain data as a pickle or JSON holds it, and the parsers of both.
//
// A value may be in several containers, even in itself, so a walk must bound its own work. Nothing here recurses.
#ifndef BFC_TOOLS_CLI_READERS_VALUE_TREE_H_
#define BFC_TOOLS_CLI_READERS_VALUE_TREE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"

namespace bfc {

class ValueTree {
 public:
  using Id = uint32_t;
  // kOther is all that a snapshot has little use for: None, booleans, fractions and integers past 64 bits.
  enum class Kind : uint8_t { kOther, kInteger, kNegative, kString, kList, kDict };
  // The values of kind kOther. kInexact is a fraction or a huge integer from JSON, where such rounding is common.
  static constexpr Id kNothing = 0;
  static constexpr Id kTrue = 1;
  static constexpr Id kInexact = 2;

  Id AddInteger(uint64_t bits, bool negative) { return Add({bits, 0, negative ? Kind::kNegative : Kind::kInteger}); }
  Id AddString(std::string_view text) {
    text_ += text;
    return Add({text_.size() - text.size(), static_cast<uint32_t>(text.size()), Kind::kString});
  }
  Id AddContainer(Kind kind) {
    items_.emplace_back();
    return Add({items_.size() - 1, 0, kind});
  }
  void Append(Id container, absl::Span<const Id> items) {
    std::vector<Id>& all = items_[values_[container].bits];
    all.insert(all.end(), items.begin(), items.end());
  }

  size_t size() const { return values_.size(); }
  Kind kind(Id id) const { return values_[id].kind; }
  // For kNegative, in two's complement.
  uint64_t integer(Id id) const { return values_[id].bits; }
  // Empty unless it is a string.
  std::string_view string(Id id) const {
    const Value& value = values_[id];
    return value.kind == Kind::kString ? std::string_view(text_).substr(value.bits, value.size) : std::string_view();
  }
  // A list's or tuple's items, or a dict's keys and values in turn. Otherwise empty.
  absl::Span<const Id> items(Id id) const {
    const Value& value = values_[id];
    return value.kind >= Kind::kList ? absl::MakeConstSpan(items_[value.bits]) : absl::Span<const Id>();
  }
  // kNothing unless it is a dict with that key.
  Id Find(Id dict, std::string_view key) const {
    const absl::Span<const Id> all = kind(dict) == Kind::kDict ? items(dict) : absl::Span<const Id>();
    for (size_t i = 0; i < all.size(); i += 2) {
      if (string(all[i]) == key) return all[i + 1];
    }
    return kNothing;
  }

  Id root = kNothing;

 private:
  struct Value {
    uint64_t bits = 0;  // The integer, or the place in `text_` or `items_`.
    uint32_t size = 0;
    Kind kind = Kind::kOther;
  };

  Id Add(Value value) {
    values_.push_back(value);
    return static_cast<Id>(values_.size() - 1);
  }

  std::deque<Value> values_ = {Value(), Value(), Value()};
  std::deque<std::vector<Id>> items_;
  std::string text_;
};

}  // namespace bfc

#endif  // BFC_TOOLS_CLI_READERS_VALUE_TREE_H_
