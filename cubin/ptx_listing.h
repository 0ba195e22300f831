// The PTX that -G and -lineinfo leave in a cubin, and which line of it each instruction was made from.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/elf_image.h"
#include "cubin/line_table.h"

namespace cudarr {

class PtxListing {
 public:
  // The image must be relocated, and outlive this.
  explicit PtxListing(const ElfImage& image);

  // For each instruction of the function its line, or an empty one. Instructions of one line have the same data().
  const std::vector<std::string_view>& get_function_lines(const Code& code, const Function& function);
  // Writes, into a copy of the image whose PTX is all zeros, an outline of each line that the code was made from: only
  // what the functions below need. Lines keep their numbers, and the other lines stay empty.
  void write_outline(const Code& code, std::span<uint8_t> blanked);

 private:
  const std::vector<std::string_view>& get_section_lines(const std::string& name);

  const ElfImage* image_;
  LineTables tables_;
  std::map<std::string, std::vector<std::string_view>> texts_;
  std::map<InstructionIndex, std::vector<std::string_view>> functions_;
};

// Whether some statement of the line has that register ("%r1") among its results.
bool ptx_writes(std::string_view line, std::string_view name);

// Whether the line loads a parameter of its own function.
bool ptx_loads_parameter(std::string_view line);

}  // namespace cudarr
