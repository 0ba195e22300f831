// The sections and symbols of a CUDA ELF file.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "common/ids.h"
#include "common/result.h"

struct Elf;

namespace cudarr {

// The string at `offset` in a string table; empty if there is none.
std::string_view read_string_at(std::span<const uint8_t> table, size_t offset);

struct ElfSection {
  std::string_view name;
  uint32_t type = 0;
  uint64_t flags = 0;
  uint32_t info = 0;
  uint64_t size = 0;
  std::span<uint8_t> bytes;  // Within the image. Empty for a section that occupies no space in the file.

  bool is_code() const;
  bool is_global_memory() const { return name == ".nv.global" || name == ".nv.global.init"; }
};

struct ElfSymbol {
  std::string_view name;
  uint64_t value = 0;
  uint64_t size = 0;
  uint8_t type = 0;
  uint32_t section = 0;  // Into sections(); 0 if it has none.
  bool is_kernel = false;
};

struct ElfRelocation {
  uint64_t offset = 0;
  uint32_t type = 0;
  uint32_t symbol = 0;  // Into symbols().
  int64_t addend = 0;
  bool has_implicit_addend = false;
};

class ElfImage {
 public:
  static Result<ElfImage> open(Bytes bytes);

  unsigned sm() const { return sm_; }  // 90
  const Bytes& bytes() const { return bytes_; }
  Elf* handle() const { return elf_.get(); }
  std::span<const ElfSection> sections() const { return sections_; }
  std::span<const ElfSymbol> symbols() const { return symbols_; }

  // The first section of that name; empty if there is none. This looks at every section.
  std::span<const uint8_t> get_section_bytes(std::string_view name) const;
  // The entries of a REL or RELA section, which apply to the section that its `info` names; none for any other.
  std::vector<ElfRelocation> read_relocations(const ElfSection& section) const;

  void set_symbol_value(size_t index, uint64_t value);

 private:
  struct ElfDeleter {
    void operator()(Elf* elf) const;
  };

  ElfImage() = default;
  Result<> read_sections();
  Result<> read_symbols();

  Bytes bytes_;
  std::unique_ptr<Elf, ElfDeleter> elf_;
  unsigned sm_ = 0;
  std::vector<ElfSection> sections_;
  std::vector<ElfSymbol> symbols_;
  std::span<uint8_t> symbol_table_;
};

}  // namespace cudarr
