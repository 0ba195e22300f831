#include "replayer/expression/type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <functional>
#include <set>

namespace cudarr {
namespace {

class Builtins {
 public:
  Builtins() {
    add({.kind = TypeKind::kVoid, .name = "void", .size = 1});
    add({.kind = TypeKind::kBool, .name = "bool", .size = 1});
    add({.kind = TypeKind::kChar, .name = "char", .size = 1, .is_signed = true});
    add_integers("signed char", "char", 1);
    add_integers("short", "short", 2);
    add_integers("int", "int", 4);
    add_integers("long", "long", 8);
    add_integers("long long", "long long", 8);
    add_float("float", 4, 23);
    add_float("double", 8, 52);
    add_float("__half", 2, 10);
    add_float("__nv_bfloat16", 2, 7);
    add_vector("__half2", "__half", 2);
    add_vector("__nv_bfloat162", "__nv_bfloat16", 2);
    add_vector("dim3", "unsigned int", 3);
    constexpr std::array<std::pair<const char*, const char*>, 11> kAliases = {{
        {"size_t", "unsigned long"},
        {"uintptr_t", "unsigned long"},
        {"ptrdiff_t", "long"},
        {"intptr_t", "long"},
        {"half", "__half"},
        {"half2", "__half2"},
        {"bfloat16", "__nv_bfloat16"},
        {"nv_bfloat16", "__nv_bfloat16"},
        {"nv_bfloat162", "__nv_bfloat162"},
        {"c10::Half", "__half"},
        {"c10::BFloat16", "__nv_bfloat16"},
    }};
    for (const auto& [name, target] : kAliases) add_alias(name, target);
  }

  const Type* find(std::string_view name) const {
    const auto found = types_.find(name);
    return found == types_.end() ? nullptr : &found->second;
  }

 private:
  void add(const Type& type) { types_.try_emplace(type.name, type); }

  void add_alias(const std::string& name, const std::string& target) {
    add({.kind = TypeKind::kAlias, .name = name, .size = find(target)->size, .target = find(target)});
  }

  void add_integers(const std::string& name, const std::string& stem, uint64_t size) {
    const TypeKind kind = size == 1 ? TypeKind::kChar : TypeKind::kInteger;
    add({.kind = kind, .name = name, .size = size, .is_signed = true});
    add({.kind = kind, .name = "unsigned " + stem, .size = size});
    add_alias(format_text("int{}_t", 8 * size), name);
    add_alias(format_text("uint{}_t", 8 * size), "unsigned " + stem);
    const std::string vector_prefix = stem == "long long" ? "longlong" : stem;
    add_vectors(vector_prefix, name);
    add_vectors("u" + vector_prefix, "unsigned " + stem);
  }

  void add_float(const std::string& name, uint64_t size, uint8_t fraction_bits) {
    add({.kind = TypeKind::kFloat, .name = name, .size = size, .is_signed = true, .fraction_bits = fraction_bits});
    if (size > 2) add_vectors(name, name);
  }

  void add_vectors(const std::string& stem, const std::string& element) {
    for (unsigned count = 1; count <= 4; ++count) add_vector(stem + std::to_string(count), element, count);
  }

  void add_vector(const std::string& name, const std::string& element, unsigned count) {
    const Type* type = find(element);
    Type vector{.kind = TypeKind::kStruct, .name = name, .size = count * type->size};
    for (unsigned index = 0; index < count; ++index)
      vector.members.push_back({.name = {"xyzw"[index]}, .type = type, .offset = index * type->size});
    add(vector);
  }

  std::map<std::string, Type, std::less<>> types_;
};

using MemberPredicate = std::function<bool(const Member&)>;

// A record's own members hide those of its bases.
bool search_members(const Type& record, const MemberPredicate& is_match, std::vector<const Member*>& path,
                    std::set<const Type*>& seen) {
  constexpr size_t kMaxDepth = 100;
  if (path.size() > kMaxDepth || !seen.insert(&record).second) return false;
  if (const auto direct_member = std::ranges::find_if(record.members, is_match);
      direct_member != record.members.end()) {
    path.push_back(&*direct_member);
    return true;
  }
  for (const Member& member : record.members) {
    if (!member.is_base && !member.name.empty()) continue;
    path.push_back(&member);
    if (search_members(member.type->strip_qualifiers(), is_match, path, seen)) return true;
    path.pop_back();
  }
  return false;
}

std::vector<const Member*> find_member_path(const Type& record, const MemberPredicate& is_match) {
  std::vector<const Member*> path;
  std::set<const Type*> seen;
  search_members(record.strip_qualifiers(), is_match, path, seen);
  return path;
}

}  // namespace

uint64_t Member::size() const { return bit_size == 0 ? type->size : (bit_offset + bit_size + 7) / 8; }

const Type& Type::strip_qualifiers() const {
  const Type* type = this;
  while (type->kind == TypeKind::kAlias || type->kind == TypeKind::kQualified) type = type->target;
  return *type;
}

bool Type::is_integral() const {
  return is(TypeKind::kBool) || is(TypeKind::kChar) || is(TypeKind::kInteger) || is(TypeKind::kEnum);
}

const Type* find_builtin(std::string_view name) {
  static const Builtins kBuiltins;
  return kBuiltins.find(name);
}

const Type* get_builtin(std::string_view name) {
  const Type* type = find_builtin(name);
  assert(type != nullptr);
  return type;
}

const Type* get_builtin_integer(uint64_t size, bool is_signed) {
  if (size <= 4) return get_builtin(is_signed ? "int" : "unsigned int");
  return get_builtin(is_signed ? "long" : "unsigned long");
}

const Type* get_untyped_bits(uint64_t size) {
  const auto make = [](const char* name, uint64_t bytes) {
    return Type{.kind = TypeKind::kInteger, .name = name, .size = bytes, .is_signed = true, .untyped = true};
  };
  static const std::array kTypes = {make("int8_t", 1), make("short", 2), make("int", 4), make("long", 8)};
  return &kTypes.at(std::countr_zero(size));
}

const Type* TypeStore::get_derived_type(TypeKind kind, const Type* target, uint64_t count, std::string_view name) {
  const Type*& type = derived_[{kind, target, count, std::string(name)}];
  if (type != nullptr) return type;
  uint64_t size = sizeof(uint64_t);
  if (kind == TypeKind::kQualified) size = target->size;
  if (kind == TypeKind::kFunction) size = 0;
  if (kind == TypeKind::kArray && __builtin_mul_overflow(target->size, count, &size)) size = UINT64_MAX;
  type = add({.kind = kind, .name = std::string(name), .size = size, .target = target, .count = count});
  return type;
}

std::vector<const Member*> find_member(const Type& record, std::string_view name) {
  return find_member_path(record, [&](const Member& member) { return member.name == name; });
}

std::optional<uint64_t> find_base_offset(const Type& record, const Type& base) {
  if (!record.is_record() || !base.is_record()) return std::nullopt;
  if (record.strip_qualifiers().name == base.strip_qualifiers().name) return 0;
  const auto path = find_member_path(
      record, [&](const Member& member) { return member.is_base && member.name == base.strip_qualifiers().name; });
  if (path.empty()) return std::nullopt;
  uint64_t offset = 0;
  for (const Member* member : path) offset += member->offset;
  return offset;
}

}  // namespace cudarr
