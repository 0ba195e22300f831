#include "replayer/expression/dwarf_types.h"

#include <dwarf.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include "common/text.h"

namespace cudarr {
namespace {

// The compiler turns classes into C before it describes them. A base becomes a member of this name, followed by the
// base's mangled one, and without the padding at its end it has a type of its own.
constexpr std::string_view kBasePrefix = "__b_";
constexpr std::string_view kVirtualBasePrefix = "__v_";
constexpr std::string_view kUnpaddedPrefix = "__SO__";
constexpr std::string_view kAnonymousPrefix = "__C";

Type make_base_type(const Die& die) {
  Type type{
      .kind = TypeKind::kOpaque, .name = get_source_name(die), .size = die.get_number(DW_AT_byte_size).value_or(0)};
  const uint64_t encoding = die.get_number(DW_AT_encoding).value_or(0);
  if (!std::has_single_bit(type.size) || type.size > 16) return type;
  if (encoding == DW_ATE_float) {
    if (type.size == 16 || type.size == 1) return type;
    Type floating = *get_builtin(type.size == 8 ? "double" : type.size == 4 ? "float" : "__half");
    floating.name = type.name;
    return floating;
  }
  type.is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
  type.kind = encoding == DW_ATE_boolean ? TypeKind::kBool : type.size == 1 ? TypeKind::kChar : TypeKind::kInteger;
  return type;
}

Type make_enum_type(const Die& die) {
  Type type{.kind = TypeKind::kEnum, .name = get_source_name(die), .size = die.get_number(DW_AT_byte_size).value_or(4)};
  if (type.size == 0 || type.size > 8) return {.kind = TypeKind::kOpaque, .name = type.name};
  for (const Die& child : die.get_children()) {
    const auto value = child.get_number(DW_AT_const_value);
    if (!value) continue;
    type.enumerators.push_back({get_source_name(child), static_cast<int64_t>(*value)});
    type.is_signed = type.is_signed || type.enumerators.back().value < 0;
  }
  return type;
}

uint64_t get_member_offset(const Die& die) {
  auto attribute = die.find_attribute(DW_AT_data_member_location);
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (!attribute || dwarf_getlocation(&*attribute, &operations, &count) != 0 || count != 1) return 0;
  return operations[0].number;
}

// DWARF 2 counts a field's bits from the top of the word that holds it. False if the field is invalid.
bool set_bit_field_layout(const Die& die, uint64_t bits, Member& member) {
  const uint64_t word = die.get_number(DW_AT_byte_size).value_or(member.type->size);
  const auto from_top = die.get_number(DW_AT_bit_offset);
  const uint64_t first = from_top ? (8 * (member.offset + word)) - *from_top - bits
                                  : die.get_number(DW_AT_data_bit_offset).value_or(8 * member.offset);
  member.offset = first / 8;
  member.bit_offset = first % 8;
  member.bit_size = static_cast<uint8_t>(bits);
  return bits > 0 && bits <= 64 && member.type->is_integral();
}

}  // namespace

std::string get_source_name(const Die& die) {
  std::string name(die.get_string(DW_AT_name));
  if (name.starts_with(kUnpaddedPrefix)) name.replace(0, kUnpaddedPrefix.size(), "_Z");
  if (!name.starts_with("_Z")) return name;
  name = demangle(name);
  // Template arguments are spelled as in the names that the compiler did not mangle.
  for (size_t comma = 0; (comma = name.find(", ", comma)) != std::string::npos;) name.erase(comma + 1, 1);
  return name;
}

const Type* DwarfTypes::get_type(const std::optional<Die>& die) {
  const Type* type = find_or_make(die, 0);
  while (!pending_records_.empty()) {
    const auto [entry, record] = pending_records_.back();
    pending_records_.pop_back();
    add_members(entry, *record);
  }
  return type;
}

const Type* DwarfTypes::get_referenced_type(const Die& typed) { return get_type(typed.get_referenced_die(DW_AT_type)); }

const Type* DwarfTypes::find_or_make(const std::optional<Die>& die, unsigned depth) {
  if (!die || depth > kMaxDieDepth) return get_builtin("void");
  // A type under construction resolves to void. Only corrupted DWARF refers to it in that state.
  const auto [found, added] = types_by_offset_.try_emplace(die->offset(), get_builtin("void"));
  if (!added) return found->second;
  const Type* type = make_type(*die, depth);
  types_by_offset_[die->offset()] = type;
  return type;
}

const Type* DwarfTypes::make_type(const Die& die, unsigned depth) {
  const auto target = [&] { return find_or_make(die.get_referenced_die(DW_AT_type), depth + 1); };
  switch (die.tag()) {
    case DW_TAG_base_type:
      return types_.add(make_base_type(die));
    case DW_TAG_enumeration_type:
      return types_.add(make_enum_type(die));
    case DW_TAG_pointer_type:
      return types_.get_pointer_type(target());
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
      return types_.get_reference_type(target());
    case DW_TAG_const_type:
      return types_.get_qualified_type(target(), "const");
    case DW_TAG_volatile_type:
      return types_.get_qualified_type(target(), "volatile");
    case DW_TAG_restrict_type:
      return target();
    case DW_TAG_typedef:
      return types_.add(
          {.kind = TypeKind::kAlias, .name = get_source_name(die), .size = target()->size, .target = target()});
    case DW_TAG_array_type:
      return make_array(die, target());
    case DW_TAG_subroutine_type:
    case DW_TAG_subprogram:
      return make_function(die, target(), depth);
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
      return make_record(die);
    default:
      if (die.get_string(DW_AT_name) == "void") return get_builtin("void");
      return types_.add({.kind = TypeKind::kOpaque,
                         .name = get_source_name(die),
                         .size = die.get_number(DW_AT_byte_size).value_or(0)});
  }
}

const Type* DwarfTypes::make_array(const Die& die, const Type* element) {
  for (const Die& range : die.get_children() | std::views::take(kMaxDieDepth) | std::views::reverse) {
    const auto last = range.get_number(DW_AT_upper_bound);
    element = types_.get_array_type(element, range.get_number(DW_AT_count).value_or(last ? *last + 1 : 0));
  }
  return element;
}

const Type* DwarfTypes::make_function(const Die& die, const Type* result, unsigned depth) {
  constexpr size_t kMaxParameterListLength = 1000;
  std::string parameters;
  for (const Die& child : die.get_children()) {
    if (child.tag() != DW_TAG_formal_parameter || parameters.size() > kMaxParameterListLength) continue;
    if (!parameters.empty()) parameters += ", ";
    parameters += format_type_name(*find_or_make(child.get_referenced_die(DW_AT_type), depth + 1))
                      .substr(0, kMaxParameterListLength);
  }
  return types_.get_function_type(result, parameters.empty() ? "void" : parameters);
}

const Type* DwarfTypes::make_record(const Die& die) {
  Type type{.kind = die.tag() == DW_TAG_union_type ? TypeKind::kUnion : TypeKind::kStruct,
            .name = get_source_name(die),
            .size = die.get_number(DW_AT_byte_size).value_or(0)};
  if (type.name.starts_with(kAnonymousPrefix) &&
      type.name.find_first_not_of("0123456789", kAnonymousPrefix.size()) == std::string::npos)
    type.name.clear();
  if (die.find_attribute(DW_AT_declaration)) type.kind = TypeKind::kOpaque;
  // half and bfloat16 are structs around their bits.
  if (const Type* known = find_builtin(type.name); known && known->is(TypeKind::kFloat) && known->size == type.size) {
    type.kind = TypeKind::kFloat;
    type.fraction_bits = known->strip_qualifiers().fraction_bits;
  }
  Type* record = types_.add(std::move(type));
  pending_records_.emplace_back(die, record);
  return record;
}

void DwarfTypes::add_members(const Die& die, Type& record) {
  for (const Die& child : die.get_children()) {
    const bool inherited = child.tag() == DW_TAG_inheritance;
    if ((!inherited && child.tag() != DW_TAG_member) || child.find_attribute(DW_AT_declaration)) continue;
    Member member{.name = get_source_name(child),
                  .type = find_or_make(child.get_referenced_die(DW_AT_type), 0),
                  .offset = get_member_offset(child)};
    member.is_base = inherited || member.name.starts_with(kBasePrefix) || member.name.starts_with(kVirtualBasePrefix);
    if (member.is_base) member.name = member.type->strip_qualifiers().name;
    const auto bits = child.get_number(DW_AT_bit_size);
    if (!bits || (set_bit_field_layout(child, *bits, member) && !member.name.empty()))
      record.members.push_back(std::move(member));
  }
}

}  // namespace cudarr
