// Reading and writing the protocol's JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/debugger/arguments.h"
#include "common/result.h"
#include "common/strings.h"
#include "common/text.h"

namespace cudarr::dap {

using Json = nlohmann::json;

// The fields of an object from the client. One that is missing or of the wrong type throws an Error, which becomes the
// response. A null counts as absent.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(&object) {}

  bool has(const char* name) const { return !at(name).is_null(); }
  std::string get_string(const char* name) const { return get_typed(name, &Json::is_string, "a string"); }
  int64_t get_integer(const char* name) const {
    const Json& value = get_typed(name, &Json::is_number_integer, "an integer");
    if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) throw_type_error(name, "smaller");
    return value;
  }
  uint64_t get_unsigned(const char* name) const {
    return get_typed(name, &Json::is_number_unsigned, "an integer from 0");
  }

  std::string get_string_or_empty(const char* name) const {
    return has(name) ? std::string(trim(get_string(name))) : "";
  }
  std::optional<int64_t> get_optional_integer(const char* name) const {
    return has(name) ? std::optional(get_integer(name)) : std::nullopt;
  }
  uint64_t get_unsigned_or_zero(const char* name) const { return has(name) ? get_unsigned(name) : 0; }
  bool get_bool(const char* name, bool default_value = false) const {
    return has(name) ? get_typed(name, &Json::is_boolean, "true or false").get<bool>() : default_value;
  }

  // Lua has one kind of table, so Neovim may send an empty one as either.
  Fields object(const char* name) const {
    return Fields(at(name).empty() ? at(name) : get_typed(name, &Json::is_object, "an object"));
  }
  std::vector<Fields> get_array(const char* name) const {
    std::vector<Fields> items;
    if (at(name).empty()) return items;
    for (const Json& item : get_typed(name, &Json::is_array, "a list")) items.emplace_back(item);
    return items;
  }

 private:
  [[noreturn]] static void throw_type_error(const char* name, const char* expected) {
    throw Error{format_text("The argument \"{}\" must be {}.", name, expected)};
  }
  const Json& at(const char* name) const {
    static const Json absent;
    const auto found = object_->find(name);
    return found == object_->end() ? absent : *found;
  }
  const Json& get_typed(const char* name, bool (Json::*has_type)() const noexcept, const char* expected) const {
    if (!has(name)) throw Error{format_text("The argument \"{}\" is missing.", name)};
    if (!(at(name).*has_type)()) throw_type_error(name, expected);
    return at(name);
  }

  const Json* object_;
};

inline void set_unless_empty(Json& object, const char* name, std::string_view text) {
  if (!text.empty()) object[name] = text;
}

}  // namespace cudarr::dap
