// The tree of debug information entries that -G adds, through libdw.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "cubin/elf_image.h"

namespace cudarr {

// One entry, valid for the lifetime of its DebugEntries. Attributes are also sought in its abstract origin and
// specification.
class Die {
 public:
  explicit Die(const Dwarf_Die& die) : die_(die) {}

  int tag() const { return dwarf_tag(&die_); }
  uint64_t offset() const { return dwarf_dieoffset(&die_); }
  std::vector<Die> get_children() const;

  std::optional<Dwarf_Attribute> find_attribute(unsigned name) const;
  std::optional<uint64_t> get_number(unsigned name) const;
  std::optional<Die> get_referenced_die(unsigned name) const;
  std::string_view get_string(unsigned name) const;  // Empty if it has none.
  std::string_view get_symbol() const;               // The mangled name, or else the plain one.

  std::optional<DeviceAddress> get_start_address() const;
  bool contains_address(DeviceAddress address) const { return dwarf_haspc(&die_, address.value) > 0; }

 private:
  mutable Dwarf_Die die_;  // libdw caches the entry's abbreviation in it.
};

// No walk of the tree goes deeper, so that a damaged one cannot exhaust the stack.
inline constexpr unsigned kMaxDieDepth = 200;

class DebugEntries {
 public:
  // The image must be relocated, and outlive this. It is untrusted input: no file that it names is opened.
  static Result<DebugEntries> open(const ElfImage& image);

  const std::vector<Die>& units() const { return units_; }

  // The function that holds the address, and then each block and inlined call that does, from the outside in.
  std::vector<Die> find_scopes(DeviceAddress address) const;

 private:
  struct DwarfDeleter {
    void operator()(Dwarf* dwarf) const { dwarf_end(dwarf); }
  };
  // A function, block or inlined call. Walking these is much quicker than asking libdw for children.
  struct Scope {
    Die die;
    std::optional<std::vector<Scope>> inner;
  };

  DebugEntries() = default;
  void index_functions(const Die& parent, unsigned depth);

  std::unique_ptr<Dwarf, DwarfDeleter> dwarf_;
  std::vector<Die> units_;
  mutable std::map<DeviceAddress, Scope> functions_;
};

}  // namespace cudarr
