// libdwfl's own look-ups search every symbol, and every entry of a unit, for each address. A framework has a million
// symbols and its stacks thousands of addresses, so each table is instead walked once, for all addresses together.
#include "recorder/symbolize/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <ranges>

#include "common/text.h"

namespace cudarr {
namespace {

// The return addresses of calls that lie in [begin, end).
template <class Map>
auto find_calls_within(Map& entries, uint64_t begin, uint64_t end) {
  return std::ranges::subrange(entries.upper_bound(begin), entries.upper_bound(std::max(begin, end)));
}

// The compiler names the parts and copies of a function "name.cold", "name.isra.0" and the like.
std::string to_function_name(std::string_view symbol) {
  return demangle(std::string(symbol.substr(0, symbol.find('.'))));
}

void read_symbols(Dwfl_Module* module, FramesByAddress& frames_by_address) {
  const int count = dwfl_module_getsymtab(module);
  for (int i = 0; i < count; ++i) {
    GElf_Sym symbol{};
    GElf_Addr address = 0;
    const char* name = dwfl_module_getsym_info(module, i, &symbol, &address, nullptr, nullptr, nullptr);
    if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    for (auto& [offset, frames] : find_calls_within(frames_by_address, address, address + symbol.st_size))
      frames.back().function = to_function_name(name);
  }
}

const char* get_string_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word get_integer_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

std::string get_function_name(Dwarf_Die& die) {
  for (const unsigned attribute : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name})
    if (const char* name = get_string_attribute(die, attribute)) return demangle(name);
  return {};
}

template <class Visit>
void for_each_range(Dwarf_Die& die, Dwarf_Addr bias, Visit visit) {
  Dwarf_Addr base = 0, begin = 0, end = 0;
  // The linker moves the ranges of the functions that it discards to address 0.
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &begin, &end)) > 0;)
    if (begin != 0) visit(begin + bias, end + bias);
}

struct CallSiteAttributes {
  unsigned end, callee, is_jump;
};
constexpr CallSiteAttributes kCallSite{DW_AT_call_return_pc, DW_AT_call_origin, DW_AT_call_tail_call};
constexpr CallSiteAttributes kCallSiteBeforeDwarf5{DW_AT_low_pc, DW_AT_abstract_origin, DW_AT_GNU_tail_call};

class CompilationUnit {
 public:
  CompilationUnit(Dwarf_Die die, Dwarf_Addr bias, const FramesByAddress& frames_by_address) : die_(die), bias_(bias) {
    for_each_range(die_, bias_, [&](uint64_t begin, uint64_t end) {
      for (const auto& [offset, frames] : find_calls_within(frames_by_address, begin, end))
        inlined_.try_emplace(offset);
    });
  }

  size_t get_address_count() const { return inlined_.size(); }

  void describe(FramesByAddress& frames_by_address, CallSites& sites) {
    walk(die_, die_, sites);
    for (auto& [offset, calls] : inlined_)
      if (HostStack& frames = frames_by_address[offset]; frames.front().line == 0)
        frames = build_frames(frames.back(), calls);
  }

 private:
  void walk(Dwarf_Die& parent, Dwarf_Die& function, CallSites& sites) {
    Dwarf_Die die;
    for (int status = dwarf_child(&parent, &die); status == 0; status = dwarf_siblingof(&die, &die)) {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_call_site) add_call_site(die, function, kCallSite, sites);
      if (tag == DW_TAG_GNU_call_site) add_call_site(die, function, kCallSiteBeforeDwarf5, sites);
      if (tag == DW_TAG_inlined_subroutine) {
        for_each_range(die, bias_, [&](uint64_t begin, uint64_t end) {
          for (auto& [offset, calls] : find_calls_within(inlined_, begin, end)) calls.push_back(die);
        });
      }
      walk(die, tag == DW_TAG_subprogram ? die : function, sites);
    }
  }

  void add_call_site(Dwarf_Die& site, Dwarf_Die& function, CallSiteAttributes names, CallSites& sites) {
    Dwarf_Attribute attribute;
    Dwarf_Addr end = 0;
    Dwarf_Die callee;
    if (dwarf_formaddr(dwarf_attr(&site, names.end, &attribute), &end) != 0) return;
    if (dwarf_formref_die(dwarf_attr(&site, names.callee, &attribute), &callee) == nullptr) return;
    end += bias_;
    if (dwarf_hasattr(&site, names.is_jump) != 0) {
      sites.jumps.emplace(get_function_name(function), CallSites::Jump{end, get_function_name(callee)});
    } else if (inlined_.contains(end)) {
      sites.callees[end] = get_function_name(callee);
    }
  }

  HostStack build_frames(const HostFrame& outermost, std::vector<Dwarf_Die>& calls) {
    HostStack frames(calls.size() + 1, outermost);
    if (Dwarf_Line* row = dwarf_getsrc_die(&die_, outermost.offset - 1 - bias_)) {
      int line = 0;
      dwarf_lineno(row, &line);
      set_source_location(frames[0], dwarf_linesrc(row, nullptr, nullptr), line);
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(&die_, &files, nullptr);
    for (size_t i = 0; i < calls.size(); ++i) {
      Dwarf_Die& call = calls[calls.size() - 1 - i];
      frames[i].function = get_function_name(call);
      set_source_location(frames[i + 1],
                          dwarf_filesrc(files, get_integer_attribute(call, DW_AT_call_file), nullptr, nullptr),
                          get_integer_attribute(call, DW_AT_call_line));
    }
    return frames;
  }

  void set_source_location(HostFrame& frame, const char* file, uint32_t line) {
    if (file == nullptr) return;
    const char* directory = get_string_attribute(die_, DW_AT_comp_dir);
    frame.file = std::filesystem::path(directory != nullptr ? directory : "") / file;
    frame.line = line;
  }

  Dwarf_Die die_;
  Dwarf_Addr bias_;
  std::map<uint64_t, std::vector<Dwarf_Die>> inlined_;  // By return address, outermost first.
};

void read_lines(Dwfl_Module* module, FramesByAddress& pending_frames, ObjectSymbols& symbols,
                std::chrono::steady_clock::time_point deadline) {
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module, &bias);
  Dwarf_Die die;
  for (Dwarf_CU* at = nullptr; dwarf_get_units(dwarf, at, &at, nullptr, nullptr, &die, nullptr) == 0;) {
    CompilationUnit unit(die, bias, pending_frames);
    if (unit.get_address_count() == 0) continue;
    if (std::chrono::steady_clock::now() < deadline) {
      unit.describe(pending_frames, symbols.calls);
    } else {
      symbols.unresolved_count += unit.get_address_count();
    }
  }
}

void read_object(const HostObject& object, FramesByAddress& pending_frames, ObjectSymbols& symbols,
                 std::optional<std::chrono::steady_clock::time_point> deadline) {
  // Unlike the standard search for separate debug files, this one never asks a server.
  const Dwfl_Callbacks callbacks{.find_debuginfo = dwfl_build_id_find_debuginfo};
  const Dwfl_Callbacks no_search{.find_debuginfo = [](auto...) { return -1; }};
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> session(dwfl_begin(deadline ? &callbacks : &no_search), dwfl_end);
  const int file = fcntl(object.file.get(), F_DUPFD_CLOEXEC, 0);
  Dwfl_Module* module = dwfl_report_elf(session.get(), "", object.path.c_str(), file, 0, true);
  if (module == nullptr) {
    close(file);
    return;
  }
  dwfl_report_end(session.get(), nullptr, nullptr);
  read_symbols(module, pending_frames);
  if (deadline) read_lines(module, pending_frames, symbols, *deadline);
}

}  // namespace

void symbolize_addresses(const HostObject& object, ObjectSymbols& symbols,
                         std::optional<std::chrono::steady_clock::time_point> deadline) {
  FramesByAddress pending_frames;
  for (const auto& [offset, frames] : symbols.frames)
    if (frames.empty()) pending_frames[offset] = {{.object = object.path.filename(), .offset = offset}};
  if (!pending_frames.empty() && object.file) read_object(object, pending_frames, symbols, deadline);
  for (auto& [offset, frames] : pending_frames) symbols.frames[offset] = std::move(frames);
}

}  // namespace cudarr
