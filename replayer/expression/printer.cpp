#include "replayer/expression/printer.h"

#include <algorithm>
#include <utility>

#include "common/text.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/memory/memory.h"

namespace cudarr {
namespace {

// gdb's defaults.
constexpr unsigned kMaxElements = 200;
constexpr unsigned kRepeatThreshold = 10;
constexpr unsigned kMaxDepth = 20;
// Per top-level value. Bounds the output however deeply a type nests.
constexpr unsigned kMaxParts = 20'000;

void append_item(std::string& list, const std::string& item) { list += list.empty() ? item : ", " + item; }

// How many elements of `size` bytes from `at` on are the same.
uint64_t count_repeats(const Value& array, uint64_t at, uint64_t size) {
  uint64_t end = at + size;
  while (end < array.bytes.size() && array.bytes[end] == array.bytes[end - size] &&
         array.known[end] == array.known[end - size])
    ++end;
  return (end - at) / size;
}

// "ab", 'c' <repeats 30 times>, <not recorded> <repeats 2 times>
std::string format_string_value(const Value& characters) {
  std::string text;
  std::string quoted;
  const auto close_quote = [&] {
    if (!quoted.empty()) append_item(text, '"' + std::exchange(quoted, {}) + '"');
  };
  size_t at = 0;
  for (unsigned shown = 0; at < characters.bytes.size() && shown < kMaxElements; ++shown) {
    const uint64_t run = count_repeats(characters, at, 1);
    if (characters.known[at] && run <= kRepeatThreshold) {
      quoted += escape_character(characters.bytes[at++], '"');
      continue;
    }
    close_quote();
    append_item(text, characters.known[at] ? format_text("'{}'", escape_character(characters.bytes[at], '\''))
                                           : "<not recorded>");
    if (run > 1) text += format_text(" <repeats {} times>", run);
    at += run;
    shown += kRepeatThreshold - 1;
  }
  close_quote();
  if (text.empty()) text = "\"\"";
  return at < characters.bytes.size() ? text + "..." : text;
}

class ValuePrinter {
 public:
  ValuePrinter(const Format& format, ThreadView* thread) : format_(format), thread_(thread) {}

  std::string format_root(const Value& value) {
    std::string prefix;
    const Type& type = value.type->strip_qualifiers();
    if (format_.letter == 0 && value.reference != nullptr && value.memory &&
        !(format_.scalars_only && type.is_record())) {
      if (format_.pointer_type) prefix = format_text("({}) ", format_type_name(*value.reference));
      if (thread_ != nullptr)
        prefix += format_text("@{:#x}: ", get_integer_bits(thread_->make_pointer(*value.memory, get_builtin("long"))));
    } else if (format_.letter == 0 && format_.pointer_type && type.kind == TypeKind::kPointer && value.is_complete() &&
               (type.target->strip_qualifiers().name != "char" || value.points_into)) {
      prefix = format_text("({}{}) ", format_space_prefix(value.points_into), format_type_name(*value.type));
    }
    std::string shown = prefix + format_nested(value, 0);
    if (!assumed_) return shown;
    return format_.show_reasons ? format_text("{} <assumed: {}>", shown, kMemoryAssumption)
                                : shown + std::string(kAssumedSuffix);
  }

 private:
  std::string format_nested(const Value& value, unsigned depth) {
    const Type& type = value.type->strip_qualifiers();
    const bool aggregate = type.is_record() || type.kind == TypeKind::kArray || type.kind == TypeKind::kOpaque;
    if (aggregate && format_.scalars_only) return "...";
    if (++part_count_ > kMaxParts) return "...";
    if (!value.is_complete() && (!aggregate || std::ranges::none_of(value.known, std::identity())))
      return format_absent(value, depth);
    assumed_ |= value.assumed;
    if (type.kind == TypeKind::kVoid) return "void";
    if (type.kind == TypeKind::kFunction)
      return format_text("{{{}}} {}", format_type_name(type), format_address(value));
    if (value.bytes.size() != type.size) return "<not recorded>";
    if (type.kind == TypeKind::kReference) return format_reference(value, depth);
    if (!aggregate) return format_scalar_value(value);
    if (depth >= kMaxDepth) return "{...}";
    if (type.kind == TypeKind::kOpaque) return format_opaque(value, depth);
    return type.is_record() ? format_record(value, depth) : format_array(value, *type.target, depth);
  }

  std::string format_absent(const Value& value, unsigned depth) const {
    if (value.absence == Absence::kOptimizedOut) return "<optimized out>";
    return depth == 0 && format_.show_reasons && !value.reason.empty() ? format_text("<not recorded: {}>", value.reason)
                                                                       : "<not recorded>";
  }

  std::string format_scalar_value(const Value& value) {
    const std::string number = format_scalar(value, format_);
    const bool natural = (format_.letter == 0 || format_.letter == 's') && value.type->is(TypeKind::kPointer);
    if (natural && value.type->strip_qualifiers().target->is(TypeKind::kChar))
      return number + format_pointed_string(value);
    return natural || format_.letter == 'a' ? number + format_symbol(DeviceAddress(get_integer_bits(value))) : number;
  }

  std::string format_symbol(DeviceAddress address) const {
    const auto instruction = thread_ == nullptr ? std::nullopt : thread_->code().find(address);
    if (!instruction) return {};
    const Code& code = thread_->code();
    const Function& function = code.functions[code[*instruction].function];
    const uint64_t offset = address - code[function.first].address;
    return format_text(" <{}{}>", demangle(function.symbol), offset == 0 ? "" : format_text("+{}", offset));
  }

  std::string format_address(const Value& value) const {
    if (!value.memory || thread_ == nullptr) return "<no address>";
    const DeviceAddress address(get_integer_bits(thread_->make_pointer(*value.memory, get_builtin("long"))));
    return format_text("{:#x}{}", address.value, format_symbol(address));
  }

  std::string format_pointed_string(const Value& pointer) {
    if (thread_ == nullptr || get_integer_bits(pointer) == 0) return {};
    const Type buffer{
        .kind = TypeKind::kArray, .size = kMaxElements, .target = get_builtin("char"), .count = kMaxElements};
    Value characters = thread_->make_pointee(pointer, &buffer);
    if (!thread_->load_value(characters) || !characters.known[0]) return " <not recorded>";
    assumed_ |= characters.assumed;
    size_t length = 0;
    while (length < kMaxElements && characters.known[length] && characters.bytes[length] != 0) ++length;
    const bool is_terminated = length < kMaxElements && characters.known[length];
    characters.bytes.resize(length);
    part_count_ += kMaxElements;
    return format_text(" {}{}", format_string_value(characters), is_terminated ? "" : "...");
  }

  // A reference inside an object. References can form a cycle, so only the outer ones are followed.
  std::string format_reference(const Value& value, unsigned depth) {
    std::string address = format_text("@{:#x}", get_integer_bits(value));
    if (thread_ == nullptr || depth > 2) return address;
    Value referent = thread_->make_pointee(value, value.type->strip_qualifiers().target);
    part_count_ += kMaxElements;
    return thread_->load_value(referent) ? address + ": " + format_nested(referent, depth + 1) : address;
  }

  std::string format_record(const Value& value, unsigned depth) {
    std::string list;
    for (const Member& member : value.type->strip_qualifiers().members) {
      if (part_count_ > kMaxParts) break;
      const std::string label = member.is_base ? format_text("<{}>", member.name) : member.name;
      append_item(list, (label.empty() ? "" : label + " = ") + format_nested(get_subobject(value, member), depth + 1));
    }
    return format_text("{{{}}}", list.empty() ? "<No data fields>" : list);
  }

  // An object of a type that is not described.
  std::string format_opaque(const Value& value, unsigned depth) const {
    if (value.type->size == 0) return "<incomplete type>";
    Format hexadecimal = format_;
    if (format_.letter == 0) hexadecimal.letter = 'x';
    return ValuePrinter(hexadecimal, thread_)
        .format_array(value, *get_untyped_bits(value.type->size % 4 == 0 ? 4 : 1), depth);
  }

  std::string format_array(const Value& value, const Type& element, unsigned depth) {
    if (value.bytes.empty()) return format_address(value);  // Its length is not known, as with `extern __shared__`.
    if (element.is(TypeKind::kChar) && (format_.letter == 0 || format_.letter == 's')) {
      Value characters = value;
      if (characters.bytes.back() == 0 && characters.known.back()) characters.bytes.pop_back();
      return format_string_value(characters);
    }
    std::string list;
    uint64_t at = 0;
    while (at < value.bytes.size() && element_count_ < kMaxElements && part_count_ <= kMaxParts) {
      const uint64_t run = count_repeats(value, at, element.size);
      const unsigned before = element_count_;
      append_item(list, format_nested(get_subobject(value, {.type = &element, .offset = at}), depth + 1));
      if (run > kRepeatThreshold) list += format_text(" <repeats {} times>", run);
      at += element.size * (run > kRepeatThreshold ? run : 1);
      element_count_ = std::max(element_count_, before + (run > kRepeatThreshold ? kRepeatThreshold : 1));
    }
    return format_text("{{{}{}}}", list, at < value.bytes.size() ? "..." : "");
  }

  const Format& format_;
  ThreadView* thread_;
  unsigned element_count_ = 0;
  unsigned part_count_ = 0;
  bool assumed_ = false;  // Some part of the text depends on an assumed value.
};

}  // namespace

std::string format_space_prefix(std::optional<Space> space) {
  return space ? format_text("@{} ", to_string(*space)) : "";
}

std::string format_value(const Value& value, const Format& format, ThreadView* thread) {
  return escape_unprintable(ValuePrinter(format, thread).format_root(value));
}

}  // namespace cudarr
