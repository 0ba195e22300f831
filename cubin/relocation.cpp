#include "cubin/relocation.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace cudarr {
namespace {

constexpr uint64_t kSectionAlignment = 256;

// `width` bits of the address, from its bit `from`, go to bit `to` of the relocation's target.
struct RelocationField {
  uint32_t type;
  unsigned from, width, to;
};

constexpr std::array kRelocationFields = {
    RelocationField{0x01, 0, 32, 0},    // R_CUDA_32
    RelocationField{0x02, 0, 64, 0},    // R_CUDA_64
    RelocationField{0x03, 0, 32, 0},    // R_CUDA_G32
    RelocationField{0x04, 0, 64, 0},    // R_CUDA_G64
    RelocationField{0x37, 0, 32, 32},   // R_CUDA_ABS32_32
    RelocationField{0x38, 0, 32, 32},   // R_CUDA_ABS32_LO_32: MOV 32@lo(symbol)
    RelocationField{0x39, 32, 32, 32},  // R_CUDA_ABS32_HI_32: MOV 32@hi(symbol)
    RelocationField{0x3a, 2, 47, 34},   // R_CUDA_ABS47_34: CALL.ABS before sm_90
    RelocationField{0x4b, 2, 8, 16},    // R_CUDA_ABS55_16_34: CALL.ABS, in two pieces
    RelocationField{0x4b, 10, 47, 34},
};

}  // namespace

bool apply_relocation(const ElfRelocation& relocation, uint64_t symbol, std::span<uint8_t> section) {
  __extension__ using Word = unsigned __int128;
  if (relocation.offset >= section.size()) return false;
  const auto target_bytes = section.subspan(relocation.offset);
  const size_t size = std::min(target_bytes.size(), sizeof(Word));
  Word word = 0;
  std::memcpy(&word, target_bytes.data(), size);
  for (const RelocationField& field : kRelocationFields) {
    if (field.type != relocation.type) continue;
    const Word mask = ((Word{1} << field.width) - 1) << field.to;
    const Word bits = Word{(symbol + relocation.addend) >> field.from} << field.to;
    word = (word & ~mask) | ((bits + (relocation.has_implicit_addend ? word & mask : 0)) & mask);
  }
  std::memcpy(target_bytes.data(), &word, size);
  return std::ranges::contains(kRelocationFields, relocation.type, &RelocationField::type);
}

void assign_addresses(ElfImage& image, DeviceAddress base) {
  std::vector<uint64_t> starts;
  uint64_t next = base.value;
  for (const ElfSection& section : image.sections()) {
    const bool is_allocated = section.is_code() || section.is_global_memory();
    starts.push_back(is_allocated ? next : 0);
    if (is_allocated) next += (section.size + kSectionAlignment - 1) / kSectionAlignment * kSectionAlignment;
  }
  const auto symbols = image.symbols();
  for (size_t index = 0; index < symbols.size(); ++index)
    image.set_symbol_value(index, symbols[index].value + starts[symbols[index].section]);
}

void apply_relocations(ElfImage& image) {
  const auto symbols = image.symbols();
  for (const ElfSection& section : image.sections())
    for (const ElfRelocation& relocation : image.read_relocations(section))
      apply_relocation(relocation, symbols[relocation.symbol].value, image.sections()[section.info].bytes);
}

}  // namespace cudarr
