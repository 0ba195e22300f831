// Does to a cubin what the driver does when it loads one, so that its code can be read without a GPU.
#pragma once

#include <span>

#include "common/ids.h"
#include "cubin/elf_image.h"

namespace cudarr {

// Applies `relocation` to `section`, given the symbol's address. False if the type of relocation is not known.
bool apply_relocation(const ElfRelocation& relocation, uint64_t symbol, std::span<uint8_t> section);

// Lays out code and global variables from `base`, and gives their symbols those addresses. Symbols in shared and
// constant memory stay offsets. Routines that the driver supplies, such as malloc, are at 0.
void assign_addresses(ElfImage& image, DeviceAddress base);

// Fills in what refers to symbols, with their current values.
void apply_relocations(ElfImage& image);

}  // namespace cudarr
