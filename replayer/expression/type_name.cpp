// Types as C declares them: the declarator grows from the inside out until a named type ends it.
#include <string>

#include "common/text.h"
#include "replayer/expression/type.h"

namespace cudarr {
namespace {

std::string join_with_space(const std::string& left, const std::string& right) {
  return left.empty() || right.empty() ? left + right : left + " " + right;
}

std::string get_tag_keyword(const Type& type) {
  if (type.kind == TypeKind::kEnum) return "enum";
  return type.kind == TypeKind::kUnion ? "union" : "struct";
}

struct Declaration {
  std::string qualifiers;
  const Type* named = nullptr;
  std::string declarator;
};

Declaration split_declarator(const Type& full_type, std::string declarator, bool through_aliases) {
  std::string qualifiers;
  for (const Type* type = &full_type;; type = type->target) {
    if (type->kind == TypeKind::kQualified) {
      if (!qualifiers.contains(type->name)) qualifiers = join_with_space(qualifiers, type->name);
    } else if (type->kind == TypeKind::kPointer || type->kind == TypeKind::kReference) {
      const std::string pointer_token = type->kind == TypeKind::kPointer ? "*" : "&";
      declarator = qualifiers.empty() ? format_text("{}{}", pointer_token, declarator)
                                      : join_with_space(join_with_space(pointer_token, qualifiers), declarator);
      qualifiers.clear();
    } else if (type->kind == TypeKind::kArray || type->kind == TypeKind::kFunction) {
      if (declarator.starts_with('*') || declarator.starts_with('&')) declarator = format_text("({})", declarator);
      declarator += type->kind == TypeKind::kFunction ? format_text("({})", type->name)
                    : type->count == 0                ? "[]"
                                                      : format_text("[{}]", type->count);
    } else if (type->kind != TypeKind::kAlias || !through_aliases) {
      return {qualifiers, type, declarator};
    }
  }
}

std::string format_declaration(const Type& type, const std::string& name) {
  const auto [qualifiers, named, declarator] = split_declarator(type, name, false);
  return join_with_space(
      join_with_space(qualifiers, named->name.empty() ? get_tag_keyword(*named) + " {...}" : named->name), declarator);
}

std::string format_enum_definition(const Type& type) {
  std::string list;
  uint64_t expected = 0;
  for (const Enumerator& enumerator : type.enumerators) {
    list += (list.empty() ? "" : ", ") + enumerator.name;
    if (static_cast<uint64_t>(enumerator.value) != expected) list += format_text(" = {}", enumerator.value);
    expected = static_cast<uint64_t>(enumerator.value) + 1;
  }
  return format_text("{} {{{}}}", join_with_space("enum", type.name), list);
}

// Anonymous members are spelled out, to a small depth.
std::string format_record_definition(const Type& type, unsigned depth) {
  constexpr unsigned kMaxDepth = 2;
  const std::string indent(size_t{4} * depth, ' ');
  std::string bases;
  std::string body;
  for (const Member& member : type.members) {
    if (member.is_base) {
      bases += (bases.empty() ? ": public " : ", public ") + member.name;
      continue;
    }
    const bool anonymous = member.name.empty() && member.type->is_record() && depth < kMaxDepth;
    body += indent + "    ";
    body += anonymous ? format_record_definition(member.type->strip_qualifiers(), depth + 1)
                      : format_declaration(*member.type, member.name);
    body += member.bit_size == 0 ? ";\n" : format_text(" : {};\n", member.bit_size);
  }
  if (body.empty()) body = indent + "    <no data fields>\n";
  return format_text("{} {{\n{}{}}}", join_with_space(join_with_space(get_tag_keyword(type), type.name), bases), body,
                     indent);
}

}  // namespace

std::string format_type_name(const Type& type) { return escape_unprintable(format_declaration(type, "")); }

std::string format_type_name(const Value& value) {
  return format_type_name(value.reference ? *value.reference : *value.type);
}

std::string format_type_definition(const Type& type) {
  const auto [qualifiers, named, declarator] = split_declarator(type, "", true);
  std::string text = named->name;
  if (named->is_record()) text = format_record_definition(*named, 0);
  if (named->kind == TypeKind::kEnum) text = format_enum_definition(*named);
  return escape_unprintable(join_with_space(join_with_space(qualifiers, text), declarator), true);
}

}  // namespace cudarr
