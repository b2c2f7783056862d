// ValueTree: the plain data of a pickle or of JSON, so that one reader serves both.
//
// Values are named by ids, which stay valid for the tree's life. A dict has an even number of items once it is
// complete. A pickle may put one value in several containers, even in itself, so code that walks a tree must bound its
// own work. Nothing here recurses. Threads may share a tree that none changes.
#ifndef BFC_TOOLS_CLI_READERS_VALUE_TREE_H_
#define BFC_TOOLS_CLI_READERS_VALUE_TREE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/macros.h"
#include "absl/types/span.h"

namespace bfc {

class ValueTree {
 public:
  using Id = uint32_t;
  // kOther covers the values whose content no reader needs: None, booleans, fractions and integers past 64 bits.
  enum class Kind : uint8_t { kOther, kInteger, kNegative, kString, kList, kDict };
  // The only three values of kind kOther. kNull also stands for false and for a missing key. kInexact is a fraction
  // or a huge integer in JSON. It is kept apart so that a number which another tool has rounded is an error, and does
  // not pass for a missing one.
  static constexpr Id kNull = 0;
  static constexpr Id kTrue = 1;
  static constexpr Id kInexact = 2;

  Id AddInteger(uint64_t bits, bool negative) { return Add({bits, 0, negative ? Kind::kNegative : Kind::kInteger}); }
  Id AddString(std::string_view text) {
    text_ += text;
    return Add({text_.size() - text.size(), static_cast<uint32_t>(text.size()), Kind::kString});
  }
  Id AddContainer(Kind kind) {
    ABSL_ASSERT(kind >= Kind::kList);
    items_.emplace_back();
    return Add({items_.size() - 1, 0, kind});
  }
  void Append(Id container, absl::Span<const Id> items) {
    ABSL_ASSERT(kind(container) >= Kind::kList);
    std::vector<Id>& all = items_[values_[container].bits];
    all.insert(all.end(), items.begin(), items.end());
  }

  size_t size() const { return values_.size(); }
  Kind kind(Id id) const { return values_[id].kind; }
  // For kNegative, in two's complement.
  uint64_t integer(Id id) const {
    ABSL_ASSERT(kind(id) == Kind::kInteger || kind(id) == Kind::kNegative);
    return values_[id].bits;
  }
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
  // kNull unless it is a dict with that key.
  Id Find(Id dict, std::string_view key) const {
    const absl::Span<const Id> all = kind(dict) == Kind::kDict ? items(dict) : absl::Span<const Id>();
    ABSL_ASSERT(all.size() % 2 == 0);
    for (size_t i = 0; i < all.size(); i += 2) {
      if (string(all[i]) == key) return all[i + 1];
    }
    return kNull;
  }

  Id root = kNull;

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
