#include "emulator/local_memory.h"

namespace cudarr::emulator {

void LocalMemory::read(unsigned lane, uint64_t address, std::span<uint8_t> bytes, UnknownReason* reasons) {
  for (size_t index = 0; index < bytes.size(); ++index) {
    const Word& word = get_word(address + index);
    const unsigned shift = (address + index) % 4 * 8;
    bytes[index] = word.values[lane] >> shift;
    reasons[index] = static_cast<UnknownReason>(word.reasons[lane] >> shift & 0xff);
  }
}

void LocalMemory::write(unsigned lane, uint64_t address, std::span<const uint8_t> bytes, const UnknownReason* reasons) {
  for (size_t index = 0; index < bytes.size(); ++index) {
    Word& word = get_word(address + index);
    const unsigned shift = (address + index) % 4 * 8;
    const auto replace_byte = [&](uint32_t& bits, uint32_t byte) { bits = (bits & ~(0xffU << shift)) | byte << shift; };
    replace_byte(word.values[lane], bytes[index]);
    replace_byte(word.known_bits[lane], 0);
    replace_byte(word.reasons[lane], reasons != nullptr ? static_cast<uint32_t>(reasons[index]) : 0);
  }
}

void LocalMemory::grow(size_t word_count) {
  Word initial = {};
  initial.reasons.fill(static_cast<uint32_t>(initial_reason_) * 0x0101'0101);
  words_.resize(word_count, initial);
}

}  // namespace cudarr::emulator
