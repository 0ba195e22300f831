// Edits a copy of a real core dump of tests/dumps/.
#pragma once

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <vector>

#include "common/byte_reader.h"
#include "common/system.h"
#include "postmortem/core_dump/dump_file.h"
#include "postmortem/core_dump/format.h"
#include "tests/support/must.h"
#include "tests/support/paths.h"

namespace cudarr::test {

// `name` is such as "device_assert.whole".
inline std::filesystem::path get_dump_path(std::string_view name) {
  return get_source_path(format_text("tests/dumps/{}.core.gz", name));
}

struct DumpEditor {
  struct Section {
    Elf64_Shdr header{};
    Bytes bytes;
    uint64_t hole_size = 0;  // Zeros that follow `bytes`, and take no space on disk.

    bool has_type(core_dump::SectionType type) const { return header.sh_type == std::to_underlying(type); }
    template <class T>
    void set_field(size_t offset, T value) {
      std::memcpy(&bytes.at(offset), &value, sizeof value);
    }
  };

  explicit DumpEditor(std::string_view name)
      : DumpEditor(*value_or_throw(core_dump::DumpFile::open(get_dump_path(name)))) {}

  explicit DumpEditor(const core_dump::DumpFile& file) {
    Bytes bytes(file.get_size());
    value_or_throw(file.read(0, bytes));
    header = ByteReader(bytes).read<Elf64_Ehdr>();
    for (ByteReader table{std::span(bytes).subspan(header.e_shoff)}; !table.at_end();) {
      const auto section = table.read<Elf64_Shdr>();
      const uint8_t* first = bytes.data() + section.sh_offset;
      sections.push_back({section, Bytes(first, first + section.sh_size)});
    }
  }

  // The first that is not empty.
  Section& get_section(core_dump::SectionType type) {
    const auto found =
        std::ranges::find_if(sections, [&](const Section& each) { return each.has_type(type) && !each.bytes.empty(); });
    return sections.at(found - sections.begin());
  }

  void remove_sections(core_dump::SectionType type) {
    for (Section& section : sections)
      if (section.has_type(type)) section = {};
  }

  // Truncates each row of the tables of this type, or pads it with 0xff.
  void resize_rows(core_dump::SectionType type, size_t row_size) {
    for (Section& section : sections) {
      if (!section.has_type(type)) continue;
      Bytes resized;
      for (ByteReader reader(section.bytes); !reader.at_end();) {
        const auto row = reader.read_bytes(section.header.sh_entsize);
        resized.insert(resized.end(), row.begin(), row.end());
        resized.resize(resized.size() - row.size() + row_size, 0xff);
      }
      section.bytes = std::move(resized);
      section.header.sh_entsize = row_size;
    }
  }

  void write(const std::filesystem::path& path) {
    std::ofstream file(path, std::ios::binary);
    const auto put = [&](const void* data, size_t size) {
      file.write(static_cast<const char*>(data), static_cast<std::streamsize>(size));
    };
    file.seekp(sizeof header);
    for (Section& section : sections) {
      section.header.sh_offset = file.tellp();
      if (section.header.sh_type != SHT_NULL) section.header.sh_size = section.bytes.size() + section.hole_size;
      put(section.bytes.data(), section.bytes.size());
      file.seekp(static_cast<std::streamoff>(section.hole_size), std::ios::cur);
    }
    header.e_shoff = file.tellp();
    header.e_shnum = sections.size() < SHN_LORESERVE ? sections.size() : 0;
    sections.front().header.sh_size = header.e_shnum == 0 ? sections.size() : 0;
    for (const Section& section : sections) put(&section.header, sizeof section.header);
    file.seekp(0);
    put(&header, sizeof header);
  }

  Elf64_Ehdr header{};
  std::vector<Section> sections;
};

}  // namespace cudarr::test
