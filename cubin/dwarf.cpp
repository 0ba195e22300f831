#include "cubin/dwarf.h"

#include <dwarf.h>

#include <algorithm>

namespace cudarr {
namespace {

// libdw would open the file that such a section names, or inflate one of any size. No CUDA compiler writes them.
bool is_unsafe(const ElfSection& section) {
  return section.name.starts_with(".gnu") || section.name.starts_with(".zdebug") || section.name.ends_with(".dwo") ||
         section.name == ".debug_sup" || (section.flags & SHF_COMPRESSED) != 0;
}

}  // namespace

std::vector<Die> Die::get_children() const {
  std::vector<Die> found;
  Dwarf_Die child;
  for (int end = dwarf_child(&die_, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    if (!found.empty() && dwarf_dieoffset(&child) <= found.back().offset()) break;
    found.emplace_back(child);
  }
  return found;
}

std::optional<Dwarf_Attribute> Die::find_attribute(unsigned name) const {
  Dwarf_Attribute found;
  if (dwarf_attr_integrate(&die_, name, &found) == nullptr) return std::nullopt;
  return found;
}

std::optional<uint64_t> Die::get_number(unsigned name) const {
  auto found = find_attribute(name);
  Dwarf_Word value = 0;
  if (!found || dwarf_formudata(&*found, &value) != 0) return std::nullopt;
  return value;
}

std::optional<Die> Die::get_referenced_die(unsigned name) const {
  auto found = find_attribute(name);
  Dwarf_Die other;
  if (!found || dwarf_formref_die(&*found, &other) == nullptr) return std::nullopt;
  return Die(other);
}

std::string_view Die::get_string(unsigned name) const {
  auto found = find_attribute(name);
  const char* value = found ? dwarf_formstring(&*found) : nullptr;
  return value == nullptr ? "" : value;
}

std::string_view Die::get_symbol() const {
  for (const unsigned name : {DW_AT_MIPS_linkage_name, DW_AT_linkage_name, DW_AT_name})
    if (const auto found = get_string(name); !found.empty()) return found;
  return {};
}

std::optional<DeviceAddress> Die::get_start_address() const {
  Dwarf_Addr address = 0;
  if (dwarf_lowpc(&die_, &address) != 0) return std::nullopt;
  return DeviceAddress(address);
}

Result<DebugEntries> DebugEntries::open(const ElfImage& image) {
  if (std::ranges::any_of(image.sections(), is_unsafe))
    return fail("the debug information is compressed, or lies partly in another file");
  DebugEntries entries;
  entries.dwarf_.reset(dwarf_begin_elf(image.handle(), DWARF_C_READ, nullptr));
  if (!entries.dwarf_) return fail("the debug information is damaged: {}", dwarf_errmsg(-1));
  Dwarf_Off next = 0;
  size_t header_size = 0;
  for (Dwarf_Off at = 0;
       dwarf_nextcu(entries.dwarf_.get(), at, &next, &header_size, nullptr, nullptr, nullptr) == 0 && next > at;
       at = next) {
    Dwarf_Die unit;
    if (dwarf_offdie(entries.dwarf_.get(), at + header_size, &unit) != nullptr) entries.units_.emplace_back(unit);
  }
  for (const Die& unit : entries.units_) entries.index_functions(unit, 0);
  return entries;
}

// A unit has no range of addresses, so libdw cannot find a function by one.
void DebugEntries::index_functions(const Die& parent, unsigned depth) {
  if (depth > kMaxDieDepth) return;
  for (const Die& child : parent.get_children()) {
    const auto start = child.tag() == DW_TAG_subprogram ? child.get_start_address() : std::nullopt;
    if (start) functions_.emplace(*start, Scope{child});
    if (!start) index_functions(child, depth + 1);
  }
}

std::vector<Die> DebugEntries::find_scopes(DeviceAddress address) const {
  std::vector<Die> found;
  const auto after = functions_.upper_bound(address);
  if (after == functions_.begin()) return found;
  Scope* scope = &std::prev(after)->second;
  if (!scope->die.contains_address(address)) return found;
  while (scope != nullptr && found.size() < kMaxDieDepth) {
    found.push_back(scope->die);
    if (!scope->inner) {
      scope->inner.emplace();
      for (const Die& child : scope->die.get_children())
        if (child.tag() == DW_TAG_lexical_block || child.tag() == DW_TAG_inlined_subroutine)
          scope->inner->push_back({child});
    }
    const auto next =
        std::ranges::find_if(*scope->inner, [&](const Scope& inner) { return inner.die.contains_address(address); });
    scope = next == scope->inner->end() ? nullptr : &*next;
  }
  return found;
}

}  // namespace cudarr
