#include "tools/cli/readers/json.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/base/macros.h"
#include "absl/container/flat_hash_map.h"
#include "allocator/base/text.h"
#include "re2/re2.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/limits.h"

namespace bfc {
namespace {

using Id = ValueTree::Id;

// Receives the events of nlohmann's SAX parser, which builds no tree of its own.
class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(size_t text_bytes) : text_bytes_(text_bytes) {}

  bool null() override { return Add(ValueTree::kNull); }
  bool boolean(bool value) override { return Add(value ? ValueTree::kTrue : ValueTree::kNull); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Add(ValueTree::kInexact); }
  bool binary(binary_t& /*value*/) override { return null(); }
  bool number_integer(int64_t value) override { return Add(tree.AddInteger(value, value < 0)); }
  bool number_unsigned(uint64_t value) override { return Add(tree.AddInteger(value, false)); }
  // Keys and file names repeat many times, so each distinct string is stored once.
  bool string(std::string& text) override {
    const auto [entry, added] = strings_.try_emplace(text);
    if (added) entry->second = tree.AddString(text);
    return Add(entry->second);
  }
  bool key(std::string& text) override { return string(text); }
  bool start_object(size_t /*items*/) override { return Open(ValueTree::Kind::kDict); }
  bool start_array(size_t /*items*/) override { return Open(ValueTree::Kind::kList); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    ABSL_ASSERT(!open_.empty());
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t position, const std::string& token, const nlohmann::json::exception& /*error*/) override {
    return Fail(position > text_bytes_ ? BadInput("byte ", text_bytes_, ": the JSON is truncated")
                                       : BadInput("byte ", position - 1, ": the JSON is malformed at ", Quoted(token)));
  }

  ValueTree tree;
  absl::Status status;

 private:
  bool Fail(absl::Status error) {
    status = std::move(error);
    return false;
  }
  bool Add(Id id) {
    if (open_.empty()) {
      tree.root = id;
    } else {
      tree.Append(open_.back(), {id});
    }
    return tree.size() <= kMaxValues || Fail(BadInput("the JSON's values are over the limit of ", kMaxValues));
  }
  bool Open(ValueTree::Kind kind) {
    if (open_.size() == kMaxNesting) return Fail(BadInput("the JSON's nesting is over the limit of ", kMaxNesting));
    const Id id = tree.AddContainer(kind);
    const bool added = Add(id);
    open_.push_back(id);
    return added;
  }

  size_t text_bytes_;
  std::vector<Id> open_;
  absl::flat_hash_map<std::string, Id> strings_;
};

}  // namespace

bool StartsLikeJson(Input& input) {
  static const RE2& opening = *new RE2(R"(^\s*(\{\s*["}]|\[\s*[{\[\]]))", RE2::Latin1);
  return RE2::PartialMatch({input.head().data(), input.head().size()}, opening);
}

absl::StatusOr<ValueTree> ParseJson(std::string_view text) {
  TreeBuilder builder(text.size());
  if (!nlohmann::json::sax_parse(text.begin(), text.end(), &builder)) return builder.status;
  return std::move(builder.tree);
}

}  // namespace bfc
