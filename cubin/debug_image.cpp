#include "cubin/debug_image.h"

#include <elf.h>

#include <algorithm>
#include <array>

#include "cubin/ptx_listing.h"

namespace cudarr {

Bytes strip_debug_image(const ElfImage& image, const Code& code) {
  constexpr std::array<std::string_view, 7> kNeeded = {".debug_info",        ".debug_abbrev", ".debug_loc",
                                                       ".debug_ranges",      ".debug_str",    ".nv_debug_info_reg_sass",
                                                       ".nv_debug_line_sass"};
  Bytes bytes = image.bytes();
  for (const ElfSection& section : image.sections()) {
    const bool names = section.type == SHT_STRTAB || section.type == SHT_SYMTAB || section.type == SHT_SYMTAB_SHNDX;
    if (names || section.bytes.empty() || std::ranges::contains(kNeeded, section.name)) continue;
    std::fill_n(bytes.begin() + (section.bytes.data() - image.bytes().data()), section.bytes.size(), 0);
  }
  PtxListing(image).write_outline(code, bytes);
  return bytes;
}

}  // namespace cudarr
