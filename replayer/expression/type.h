// C++ types, as far as showing values and computing with them needs.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "replayer/expression/value.h"

namespace cudarr {

enum class TypeKind : uint8_t {
  kVoid,
  kBool,
  kChar,
  kInteger,
  kFloat,
  kEnum,
  kPointer,
  kReference,
  kArray,
  kStruct,
  kUnion,
  kFunction,   // `name` is the list of parameters, and `target` the result.
  kAlias,      // A typedef.
  kQualified,  // `name` is "const" or "volatile".
  kOpaque,     // Only the name is known, and perhaps the size.
};

struct Member {
  std::string name;  // Empty for an anonymous struct or union; of a base, its type's.
  const Type* type = nullptr;
  uint64_t offset = 0;
  uint8_t bit_offset = 0, bit_size = 0;  // Of a bit-field, from the lowest bit of the byte at `offset`.
  bool is_base = false;

  uint64_t size() const;  // The number of bytes that it occupies.
};

struct Enumerator {
  std::string name;
  int64_t value = 0;
};

// Following `target` always comes to an end. Following members may not, in a damaged trace.
struct Type {
  TypeKind kind = TypeKind::kVoid;
  std::string name;
  uint64_t size = 0;
  bool is_signed = false;
  bool untyped = false;       // An integer that holds bits of unknown type, such as a register's.
  uint8_t fraction_bits = 0;  // Of a floating type.
  const Type* target = nullptr;
  uint64_t count = 0;  // Of an array.
  std::vector<Member> members;
  std::vector<Enumerator> enumerators;

  const Type& strip_qualifiers() const;  // Without typedefs and qualifiers.
  // These look through typedefs and qualifiers.
  bool is(TypeKind expected_kind) const { return strip_qualifiers().kind == expected_kind; }
  bool is_integral() const;
  bool is_arithmetic() const { return is_integral() || is(TypeKind::kFloat); }
  bool is_scalar() const { return is_arithmetic() || is(TypeKind::kPointer); }
  bool is_record() const { return is(TypeKind::kStruct) || is(TypeKind::kUnion); }
};

// A type that needs no debug information: C's own, as the demangler spells them, and CUDA's half, float4, dim3 and so
// on.
const Type* find_builtin(std::string_view name);
const Type* get_builtin(std::string_view name);  // `name` must be a builtin type.
const Type* get_builtin_integer(uint64_t size, bool is_signed);
const Type* get_untyped_bits(uint64_t size);  // Of 1, 2, 4 or 8 bytes.

// Owns types, which never move.
class TypeStore {
 public:
  Type* add(Type type) { return &types_.emplace_back(std::move(type)); }
  const Type* get_pointer_type(const Type* target) { return get_derived_type(TypeKind::kPointer, target, 0, ""); }
  const Type* get_reference_type(const Type* target) { return get_derived_type(TypeKind::kReference, target, 0, ""); }
  const Type* get_array_type(const Type* element, uint64_t count) {
    return get_derived_type(TypeKind::kArray, element, count, "");
  }
  const Type* get_qualified_type(const Type* target, std::string_view qualifier) {
    return get_derived_type(TypeKind::kQualified, target, 0, qualifier);
  }
  const Type* get_function_type(const Type* result, std::string_view parameters) {
    return get_derived_type(TypeKind::kFunction, result, 0, parameters);
  }

 private:
  const Type* get_derived_type(TypeKind kind, const Type* target, uint64_t count, std::string_view name);

  std::deque<Type> types_;
  std::map<std::tuple<TypeKind, const Type*, uint64_t, std::string>, const Type*> derived_;
};

// The members that lead to the one of that name, through bases and anonymous members; none if there is no such member.
std::vector<const Member*> find_member(const Type& record, std::string_view name);
// The offset of `base` in `record`, or 0 if they are the same type.
std::optional<uint64_t> find_base_offset(const Type& record, const Type& base);

std::string format_type_name(const Type& type);        // As `whatis` shows it: "int (*)[3]".
std::string format_type_definition(const Type& type);  // As `ptype` does: through typedefs, and with members.

}  // namespace cudarr
