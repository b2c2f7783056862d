#include "tools/cli/readers/pickle.h"

#include <utility>

#include "absl/base/macros.h"
#include "allocator/base/text.h"
#include "tools/cli/readers/errors.h"
#include "tools/cli/readers/limits.h"

namespace bfc {
namespace {

using Id = ValueTree::Id;
using Kind = ValueTree::Kind;

// Named as in Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kDup = '2',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kPersId = 'P',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kDict = 'd',
  kAppends = 'e',
  kBinGet = 'h',
  kInst = 'i',
  kLongBinGet = 'j',
  kList = 'l',
  kObj = 'o',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kExt1 = 0x82,
  kExt2 = 0x83,
  kExt4 = 0x84,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

constexpr uint8_t kHighestProtocol = 5;
constexpr Id kUnset = UINT32_MAX;

uint64_t LittleEndian(std::string_view bytes) {
  ABSL_ASSERT(bytes.size() <= sizeof(uint64_t));
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

// Pickle's stack machine, with only the opcodes that make data. After an error every helper still returns a harmless
// value, and only the first error is kept. An opcode therefore needs no checks between its steps.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes) {}

  absl::StatusOr<ValueTree> Run() &&;

 private:
  void Execute(uint8_t opcode);
  void Fail(std::string cause) {
    if (error_.empty()) error_ = std::move(cause);
  }
  void RefuseObject(const std::string& what) {
    Fail("the pickle " + what + "; a snapshot is plain data, and bfc imports and runs nothing");
  }

  std::string_view Take(uint64_t count);
  uint64_t TakeNumber(size_t width) { return LittleEndian(Take(width)); }
  std::string_view TakeCounted(size_t width) { return Take(TakeNumber(width)); }
  std::string_view TakeLine();

  void PushSigned(std::string_view bytes);
  // Both return an index into the stack: where the top `count` values start, or where those above the last mark do.
  size_t Top(size_t count);
  size_t PopMark();
  Id Peek() {
    const size_t top = Top(1);
    return top < stack_.size() ? stack_[top] : ValueTree::kNull;
  }
  // Moves the values from `first` on into the container below them, or into a new one.
  void Extend(Kind kind, size_t first);
  void Collect(Kind kind, size_t first);
  void Put(uint64_t index);
  void Get(uint64_t index);

  std::string_view bytes_;
  size_t position_ = 0;
  std::string error_;
  ValueTree tree_;
  std::vector<Id> stack_;
  std::vector<size_t> marks_;
  std::vector<Id> memo_;
  uint64_t memo_entries_ = 0;
};

std::string_view Unpickler::Take(uint64_t count) {
  if (count > bytes_.size() - position_) {
    Fail("the pickle is truncated");
    return {};
  }
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

std::string_view Unpickler::TakeLine() {
  const std::string_view line = Take(bytes_.substr(position_).find('\n'));
  Take(1);
  return line;
}

void Unpickler::PushSigned(std::string_view bytes) {
  const bool negative = !bytes.empty() && (bytes.back() & 0x80) != 0;
  // From 2^63, a ninth byte holds the sign.
  if (bytes.size() == 9 && bytes.back() == 0) bytes.remove_suffix(1);
  if (bytes.size() > 8) return stack_.push_back(ValueTree::kNull);
  const uint64_t sign = negative && bytes.size() < 8 ? UINT64_MAX << (8 * bytes.size()) : 0;
  stack_.push_back(tree_.AddInteger(LittleEndian(bytes) | sign, negative));
}

size_t Unpickler::Top(size_t count) {
  if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count) return stack_.size() - count;
  Fail("the pickle is corrupt: its stack is empty");
  return stack_.size();
}

size_t Unpickler::PopMark() {
  if (marks_.empty()) {
    Fail("the pickle is corrupt: it closes a container that is not open");
    return stack_.size();
  }
  const size_t first = marks_.back();
  marks_.pop_back();
  return first;
}

void Unpickler::Extend(Kind kind, size_t first) {
  ABSL_ASSERT(first <= stack_.size());
  const size_t count = stack_.size() - first;
  Top(count + 1);
  if (!error_.empty()) return;
  if (tree_.kind(stack_[first - 1]) != kind || (kind == Kind::kDict && count % 2 != 0)) {
    return Fail("the pickle is corrupt: its items do not fit their container");
  }
  tree_.Append(stack_[first - 1], absl::MakeConstSpan(stack_).subspan(first));
  stack_.resize(first);
}

void Unpickler::Collect(Kind kind, size_t first) {
  stack_.insert(stack_.begin() + static_cast<ptrdiff_t>(first), tree_.AddContainer(kind));
  Extend(kind, first + 1);
}

void Unpickler::Put(uint64_t index) {
  // Real picklers number the entries in order, so an index far past the bytes read so far could only serve to make the
  // memo huge.
  if (index > position_ + UINT8_MAX) return Fail("the pickle is corrupt: a memo index is out of range");
  if (index >= memo_.size()) memo_.resize(index + 1, kUnset);
  if (std::exchange(memo_[index], Peek()) == kUnset) ++memo_entries_;
}

void Unpickler::Get(uint64_t index) {
  if (index >= memo_.size() || memo_[index] == kUnset) return Fail("the pickle is corrupt: a memo entry is missing");
  stack_.push_back(memo_[index]);
}

void Unpickler::Execute(uint8_t opcode) {
  switch (opcode) {
    case kProto:
      if (TakeNumber(1) > kHighestProtocol) Fail("the pickle's protocol is newer than 5");
      return;
    case kFrame:
      Take(8);
      return;
    case kMark:
      if (marks_.size() == kMaxNesting) Fail(absl::StrCat("the nesting is over the limit of ", kMaxNesting));
      return marks_.push_back(stack_.size());
    case kPop:
      return stack_.resize(Top(1));
    case kPopMark:
      return stack_.resize(PopMark());
    case kDup:
      return stack_.push_back(Peek());

    case kBinFloat:
      Take(8);
      [[fallthrough]];
    case kNone:
    case kNewFalse:
      return stack_.push_back(ValueTree::kNull);
    case kNewTrue:
      return stack_.push_back(ValueTree::kTrue);
    case kBinInt1:
    case kBinInt2:
      return stack_.push_back(tree_.AddInteger(TakeNumber(opcode == kBinInt1 ? 1 : 2), false));
    case kBinInt:
      return PushSigned(Take(4));
    case kLong1:
    case kLong4:
      return PushSigned(TakeCounted(opcode == kLong1 ? 1 : 4));
    case kShortBinUnicode:
    case kShortBinString:
    case kShortBinBytes:
      return stack_.push_back(tree_.AddString(TakeCounted(1)));
    case kBinUnicode:
    case kBinString:
    case kBinBytes:
      return stack_.push_back(tree_.AddString(TakeCounted(4)));
    case kBinUnicode8:
    case kBinBytes8:
    case kByteArray8:
      return stack_.push_back(tree_.AddString(TakeCounted(8)));

    case kEmptyList:
    case kEmptyTuple:
    case kEmptySet:
      return stack_.push_back(tree_.AddContainer(Kind::kList));
    case kEmptyDict:
      return stack_.push_back(tree_.AddContainer(Kind::kDict));
    case kTuple1:
    case kTuple2:
    case kTuple3:
      return Collect(Kind::kList, Top(opcode - kTuple1 + 1));
    case kTuple:
    case kList:
    case kFrozenSet:
      return Collect(Kind::kList, PopMark());
    case kDict:
      return Collect(Kind::kDict, PopMark());
    case kAppend:
      return Extend(Kind::kList, Top(1));
    case kAppends:
    case kAddItems:
      return Extend(Kind::kList, PopMark());
    case kSetItem:
      return Extend(Kind::kDict, Top(2));
    case kSetItems:
      return Extend(Kind::kDict, PopMark());

    case kMemoize:
      return Put(memo_entries_);
    case kBinPut:
    case kLongBinPut:
      return Put(TakeNumber(opcode == kBinPut ? 1 : 4));
    case kBinGet:
    case kLongBinGet:
      return Get(TakeNumber(opcode == kBinGet ? 1 : 4));

    case kGlobal:
    case kInst: {
      const std::string module(TakeLine());
      return RefuseObject("refers to the global " + Quoted(module + "." + std::string(TakeLine())));
    }
    case kStackGlobal: {
      const size_t first = Top(2);
      if (!error_.empty()) return;
      return RefuseObject("refers to the global " + Quoted(absl::StrCat(ToAbsl(tree_.string(stack_[first])), ".",
                                                                        ToAbsl(tree_.string(stack_[first + 1])))));
    }
    case kReduce:
    case kBuild:
    case kObj:
    case kNewObj:
    case kNewObjEx:
    case kExt1:
    case kExt2:
    case kExt4:
    case kPersId:
    case kBinPersId:
      return RefuseObject("builds an object");
    default:
      return Fail(
          absl::StrCat("the pickle is corrupt: 0x", absl::Hex(opcode), " is no data opcode of protocols 2 to 5"));
  }
}

absl::StatusOr<ValueTree> Unpickler::Run() && {
  size_t start = 0;
  while (error_.empty()) {
    start = position_;
    const auto opcode = static_cast<uint8_t>(TakeNumber(1));
    if (opcode == kStop) {
      tree_.root = Peek();
      if (error_.empty()) return std::move(tree_);
    }
    Execute(opcode);
    if (tree_.size() + stack_.size() > kMaxValues) Fail(absl::StrCat("the values are over the limit of ", kMaxValues));
  }
  return BadInput("byte ", start, ": ", error_);
}

}  // namespace

bool LooksLikePickle(Input& input) {
  const std::string_view bytes = input.head();
  return bytes.size() >= 2 && static_cast<uint8_t>(bytes[0]) == kProto && bytes[1] >= 2 && bytes[1] < ' ';
}

absl::StatusOr<ValueTree> ParsePickle(std::string_view bytes) { return Unpickler(bytes).Run(); }

}  // namespace bfc
