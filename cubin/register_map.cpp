#include "cubin/register_map.h"

#include "common/byte_reader.h"
#include "cubin/frame_table.h"

namespace cudarr {
namespace {

// The top byte of an encoded location.
enum LocationClass : uint8_t { kHalfRegister = 4, kRegister = 5, kLocal = 6, kSpill = 7, kUniformHalf = 10 };

// Returns false if the location's class is unknown.
bool decode_location(uint32_t encoded_location, RegisterLocation& location) {
  const uint32_t kind = encoded_location >> 24;
  const uint32_t low = encoded_location & 0xffffff;
  if (kind == kHalfRegister || kind == kUniformHalf) {
    location.reg = decode_dwarf_register(((kind + 1) << 24) | (low / 2));
    location.high_half = low % 2 != 0;
  } else if (kind == kSpill) {
    location.reg = decode_dwarf_register((uint32_t{kRegister} << 24) | (low >> 16));
    location.offset = static_cast<int16_t>(low);
  } else if (kind == kLocal) {
    location.offset = static_cast<int32_t>(low);
  } else {
    location.reg = decode_dwarf_register(encoded_location);
  }
  location.spilled = kind == kSpill || kind == kLocal;
  return location.reg || kind == kLocal;
}

}  // namespace

RegisterMap::RegisterMap(std::span<const uint8_t> section) {
  for (ByteReader reader(section); !reader.at_end();) {
    const std::string_view function = reader.read_string();
    for (auto count = reader.read<uint32_t>(); count > 0 && !reader.at_end(); --count) {
      RegisterLocation location{.part = reader.read<uint32_t>() & 3};
      const std::string_view name = reader.read_string();
      const auto encoded_location = reader.read<uint32_t>();
      location.start = CodeOffset(reader.read<uint32_t>());
      location.end = CodeOffset(reader.read<uint32_t>());
      if (!reader.failed() && decode_location(encoded_location, location))
        locations_[{function, name}].push_back(location);
    }
  }
}

std::span<const RegisterLocation> RegisterMap::find_locations(std::string_view function,
                                                              std::string_view ptx_register) const {
  const auto found = locations_.find({function, ptx_register});
  if (found == locations_.end()) return {};
  return found->second;
}

}  // namespace cudarr
