// Makes Types from the DWARF entries that describe them.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cubin/dwarf.h"
#include "replayer/expression/type.h"

namespace cudarr {

// An entry's name as the source has it. The compiler mangles those that lie in a namespace or class.
std::string get_source_name(const Die& die);

class DwarfTypes {
 public:
  explicit DwarfTypes(TypeStore& types) : types_(types) {}

  const Type* get_type(const std::optional<Die>& die);  // void if there is none.
  const Type* get_referenced_type(const Die& typed);

 private:
  const Type* find_or_make(const std::optional<Die>& die, unsigned depth);
  const Type* make_type(const Die& die, unsigned depth);
  const Type* make_array(const Die& die, const Type* element);
  const Type* make_function(const Die& die, const Type* result, unsigned depth);
  const Type* make_record(const Die& die);
  void add_members(const Die& die, Type& record);

  TypeStore& types_;
  std::unordered_map<uint64_t, const Type*> types_by_offset_;
  // Members are added after the rest, so that a record can lead back to itself while no other chain of types does.
  std::vector<std::pair<Die, Type*>> pending_records_;
};

}  // namespace cudarr
