#include "postmortem/core_dump/sections.h"

#include <algorithm>

#include "common/byte_reader.h"

namespace cudarr::core_dump {
namespace {

constexpr uint64_t kMaxSectionCount = 12 << 20;  // Eight full GPUs have 10 million.
constexpr uint64_t kMaxListedSections = 1 << 20, kMaxRowBytes = 1024, kMaxTableBytes = 16 << 20;
constexpr size_t kHeadersPerRead = 4096, kMaxStringBytes = 256;

template <class T>
Result<> read_objects(const DumpFile& file, uint64_t offset, std::span<T> objects) {
  return file.read(offset, {reinterpret_cast<uint8_t*>(objects.data()), objects.size_bytes()});
}

// The section table is the last part that the driver writes, and nothing else says what the bytes before it are.
std::unexpected<Error> fail_truncated(uint64_t size) {
  return fail(
      "is a truncated GPU core dump: it ends after {} bytes, before the end of its section table. The driver leaves "
      "such "
      "a file if it cannot read some memory, or if the process is killed or the disk fills. "
      "CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory,skip_constbank_memory avoids reading that memory.",
      size);
}

}  // namespace

bool is_dump_header(std::span<const uint8_t> prefix) {
  Elf64_Ehdr header{};
  std::ranges::copy(prefix.first(std::min(prefix.size(), sizeof header)), reinterpret_cast<uint8_t*>(&header));
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_CORE && header.e_machine == EM_CUDA;
}

Result<SectionReader> SectionReader::open(const std::filesystem::path& path) {
  CUDARR_TRY(file, DumpFile::open(path));
  SectionReader reader(std::move(file));
  CUDARR_CHECK(reader.build_index());
  return reader;
}

Result<uint64_t> SectionReader::read_section_count() {
  Bytes prefix(std::min<uint64_t>(file_->get_size(), sizeof(Elf64_Ehdr)));
  CUDARR_CHECK(file_->read(0, prefix));
  if (!is_dump_header(prefix)) return fail("is not a GPU core dump");
  const auto header = ByteReader(prefix).read<Elf64_Ehdr>();
  table_offset_ = header.e_shoff;
  if (table_offset_ == 0 || !file_->contains(table_offset_, sizeof(Elf64_Shdr)))
    return fail_truncated(file_->get_size());
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_shentsize != sizeof(Elf64_Shdr))
    return fail("is damaged: its header is not that of a 64-bit little-endian ELF file");
  // Numbers that do not fit in the file's header are in the header of section 0.
  Elf64_Shdr first{};
  CUDARR_CHECK(read_objects(*file_, table_offset_, std::span(&first, 1)));
  name_section_ = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
  const uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  if (count > kMaxSectionCount)
    return fail("is damaged: it has {} sections, and the limit is {}", count, kMaxSectionCount);
  if (!file_->contains(table_offset_, count * sizeof(Elf64_Shdr))) return fail_truncated(file_->get_size());
  return count;
}

Result<> SectionReader::build_index() {
  CUDARR_TRY(count, read_section_count());
  keys_.reserve(count);
  std::vector<Elf64_Shdr> headers;
  uint64_t module_bytes = 0;
  for (uint32_t index = 0; index < count;) {
    headers.resize(std::min<uint64_t>(kHeadersPerRead, count - index));
    CUDARR_CHECK(read_objects(*file_, table_offset_ + (index * sizeof(Elf64_Shdr)), std::span(headers)));
    for (const Elf64_Shdr& header : headers) {
      if (header.sh_type == SHT_STRTAB && index != name_section_) string_section_ = index;
      if (header.sh_type > SHT_LOUSER)
        keys_.push_back({SectionType{header.sh_type}, header.sh_link, header.sh_info, index});
      // Modules that overlap in the file could make a search of them take any time.
      if (SectionType{header.sh_type} == SectionType::kRelocatedModuleImage) {
        if (header.sh_size > file_->get_size() - module_bytes)
          return fail("is damaged: its modules are larger than the file");
        module_bytes += header.sh_size;
      }
      ++index;
    }
  }
  std::ranges::sort(keys_);
  return {};
}

Result<Section> SectionReader::get_section(uint32_t index) const {
  Elf64_Shdr header{};
  CUDARR_CHECK(read_objects(*file_, table_offset_ + (index * sizeof header), std::span(&header, 1)));
  if (header.sh_size != 0 && !file_->contains(header.sh_offset, header.sh_size))
    return fail("is damaged: section {} has {} bytes at offset {}, and the file has {}", index, header.sh_size,
                header.sh_offset, file_->get_size());
  return Section{index, header.sh_addr, header.sh_offset, header.sh_size, header.sh_entsize};
}

std::span<const SectionReader::Key> SectionReader::find_keys(SectionType type, RowId parent) const {
  return {std::ranges::lower_bound(keys_, Key{type, parent.section, parent.row, 0}),
          std::ranges::upper_bound(keys_, Key{type, parent.section, parent.row, UINT32_MAX})};
}

size_t SectionReader::count_sections(SectionType type) const {
  return std::ranges::equal_range(keys_, type, {}, &Key::type).size();
}

Result<std::optional<Section>> SectionReader::find_section(SectionType type, RowId parent) const {
  const std::span<const Key> keys = find_keys(type, parent);
  if (keys.empty()) return std::nullopt;
  return get_section(keys.front().index);
}

Result<std::vector<Section>> SectionReader::list_sections(SectionType type) const {
  const std::span<const Key> keys = find_keys(type, {});
  if (keys.size() > kMaxListedSections)
    return fail("is damaged: it has {} memory regions, and the limit is {}", keys.size(), kMaxListedSections);
  std::vector<Section> sections;
  for (const Key& key : keys) {
    CUDARR_TRY(section, get_section(key.index));
    sections.push_back(section);
  }
  return sections;
}

Result<> SectionReader::read_bytes(const Section& section, uint64_t offset, std::span<uint8_t> bytes) const {
  if (offset > section.size || bytes.size() > section.size - offset)
    return fail("has no {} bytes at offset {} of section {}", bytes.size(), offset, section.index);
  return file_->read(section.offset + offset, bytes);
}

Result<Bytes> SectionReader::read_section(SectionType type, RowId parent, size_t max_size) const {
  CUDARR_TRY(section, find_section(type, parent));
  if (!section) return Bytes();
  Bytes bytes(std::min<uint64_t>(section->size, max_size));
  CUDARR_CHECK(read_bytes(*section, 0, bytes));
  return bytes;
}

Result<Bytes> SectionReader::read_rows(SectionType type, RowId parent, size_t min_row_size, size_t max_row_count,
                                       Section& section) const {
  CUDARR_TRY(found, find_section(type, parent));
  if (!found || found->size == 0) return Bytes();
  section = *found;
  if (max_row_count == 1 && section.row_size == 0) section.row_size = section.size;
  if (section.row_size < min_row_size)
    return fail("is damaged, or is from a driver before 525: the rows of section {} have {} bytes, and {} are required",
                section.index, section.row_size, min_row_size);
  if (section.row_size > kMaxRowBytes || section.size > kMaxTableBytes || section.size % section.row_size != 0 ||
      section.size / section.row_size > max_row_count)
    return fail("is damaged: section {} has {} bytes, which are not at most {} rows of {} bytes", section.index,
                section.size, max_row_count, section.row_size);
  Bytes bytes(section.size);
  CUDARR_CHECK(read_bytes(section, 0, bytes));
  return bytes;
}

std::string SectionReader::read_string(uint64_t offset) const {
  const Section section = string_section_ ? get_section(*string_section_).value_or(Section()) : Section();
  if (offset >= section.size) return {};
  Bytes bytes(std::min<uint64_t>(section.size - offset, kMaxStringBytes));
  return read_bytes(section, offset, bytes) ? std::string(ByteReader(bytes).read_string()) : std::string();
}

}  // namespace cudarr::core_dump
