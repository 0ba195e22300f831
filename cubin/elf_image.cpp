#include "cubin/elf_image.h"

#include <gelf.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "common/byte_reader.h"

namespace cudarr {
namespace {

constexpr uint8_t kKernelFlag = 0x10;  // In st_other.

// CUDA 13 (ELF ABI 8) moved the number from the flags' first byte to their second.
unsigned get_sm_version(const GElf_Ehdr& header) {
  return (header.e_ident[EI_ABIVERSION] >= 8 ? header.e_flags >> 8 : header.e_flags) & 0xff;
}

}  // namespace

std::string_view read_string_at(std::span<const uint8_t> table, size_t offset) {
  ByteReader reader(table);
  reader.read_bytes(offset);
  return reader.read_string();
}

bool ElfSection::is_code() const { return type == SHT_PROGBITS && (flags & SHF_EXECINSTR) != 0; }

void ElfImage::ElfDeleter::operator()(Elf* elf) const { elf_end(elf); }

Result<ElfImage> ElfImage::open(Bytes bytes) {
  ElfImage image;
  image.bytes_ = std::move(bytes);
  elf_version(EV_CURRENT);
  image.elf_.reset(elf_memory(reinterpret_cast<char*>(image.bytes_.data()), image.bytes_.size()));
  GElf_Ehdr header;
  if (!image.elf_ || gelf_getehdr(image.handle(), &header) == nullptr) return fail("the GPU module is not an ELF file");
  if (header.e_machine != EM_CUDA || header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
    return fail("the GPU module is an ELF file, but not of 64-bit CUDA code");
  image.sm_ = get_sm_version(header);
  CUDARR_CHECK(image.read_sections());
  CUDARR_CHECK(image.read_symbols());
  return image;
}

Result<> ElfImage::read_sections() {
  size_t count = 0;
  size_t names = 0;
  if (elf_getshdrnum(handle(), &count) != 0 || elf_getshdrstrndx(handle(), &names) != 0 || names >= count)
    return fail("the GPU module's section table is damaged or cut short");
  std::vector<uint32_t> name_offsets(count);
  sections_.resize(count);
  for (size_t index = 1; index < count; ++index) {
    GElf_Shdr header;
    if (gelf_getshdr(elf_getscn(handle(), index), &header) == nullptr)
      return fail("section {} of the GPU module is damaged: {}", index, elf_errmsg(-1));
    name_offsets[index] = header.sh_name;
    sections_[index] = {
        .type = header.sh_type, .flags = header.sh_flags, .info = header.sh_info, .size = header.sh_size};
    // Before linking, sections of variables have types of NVIDIA's own, and some of those occupy no file space either.
    const bool in_file = header.sh_offset <= bytes_.size() && header.sh_size <= bytes_.size() - header.sh_offset;
    if (!in_file && header.sh_type == SHT_PROGBITS) return fail("section {} of the GPU module is cut short", index);
    if (in_file && header.sh_type != SHT_NOBITS)
      sections_[index].bytes = std::span(bytes_).subspan(header.sh_offset, header.sh_size);
  }
  for (size_t index = 1; index < count; ++index)
    sections_[index].name = read_string_at(sections_[names].bytes, name_offsets[index]);
  return {};
}

Result<> ElfImage::read_symbols() {
  const auto table = std::ranges::find(sections_, uint32_t{SHT_SYMTAB}, &ElfSection::type);
  if (table == sections_.end()) return fail("the GPU module has no symbol table");
  symbol_table_ = table->bytes;
  const auto names = get_section_bytes(".strtab");
  const auto wide = std::ranges::find(sections_, uint32_t{SHT_SYMTAB_SHNDX}, &ElfSection::type);
  ByteReader wide_indexes(wide == sections_.end() ? std::span<uint8_t>() : wide->bytes);
  for (ByteReader reader(symbol_table_); reader.remaining() >= sizeof(Elf64_Sym);) {
    const auto symbol = reader.read<Elf64_Sym>();
    const auto wide_index = wide_indexes.read<uint32_t>();
    uint32_t section = symbol.st_shndx < SHN_LORESERVE ? symbol.st_shndx : 0;
    if (symbol.st_shndx == SHN_XINDEX) section = wide_index;
    const uint8_t type = ELF64_ST_TYPE(symbol.st_info);
    symbols_.push_back({.name = read_string_at(names, symbol.st_name),
                        .value = symbol.st_value,
                        .size = symbol.st_size,
                        .type = type,
                        .section = section < sections_.size() ? section : 0,
                        .is_kernel = type == STT_FUNC && (symbol.st_other & kKernelFlag) != 0});
  }
  return {};
}

std::span<const uint8_t> ElfImage::get_section_bytes(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &ElfSection::name);
  return found == sections_.end() ? std::span<uint8_t>() : found->bytes;
}

std::vector<ElfRelocation> ElfImage::read_relocations(const ElfSection& section) const {
  std::vector<ElfRelocation> entries;
  if ((section.type != SHT_REL && section.type != SHT_RELA) || section.info >= sections_.size()) return entries;
  for (ByteReader reader(section.bytes); !reader.at_end();) {
    const auto entry = reader.read<Elf64_Rel>();
    const int64_t addend = section.type == SHT_RELA ? reader.read<int64_t>() : 0;
    if (reader.failed() || ELF64_R_SYM(entry.r_info) >= symbols_.size()) continue;
    entries.push_back({.offset = entry.r_offset,
                       .type = static_cast<uint32_t>(ELF64_R_TYPE(entry.r_info)),
                       .symbol = static_cast<uint32_t>(ELF64_R_SYM(entry.r_info)),
                       .addend = addend,
                       .has_implicit_addend = section.type == SHT_REL});
  }
  return entries;
}

void ElfImage::set_symbol_value(size_t index, uint64_t value) {
  symbols_[index].value = value;
  std::memcpy(&symbol_table_[(index * sizeof(Elf64_Sym)) + offsetof(Elf64_Sym, st_value)], &value, sizeof(value));
}

}  // namespace cudarr
