#include "analysis/host/arguments.h"

#include <algorithm>
#include <cstring>

#include "sass/target/abi.h"

namespace cudarr {
namespace {

constexpr size_t kMaxArgumentPointers = 4096;

}  // namespace

std::vector<ArgumentWord> list_argument_words(const KernelLayout& layout, const MemoryImage& constants) {
  constexpr uint64_t kWordBytes = sizeof(uint64_t);
  std::vector<ArgumentWord> words;
  if (layout.parameters.empty() || constants.address.value >= kConstantBankBytes) return words;
  const uint64_t start = constants.address.value, end = std::min(start + constants.bytes.size(), kConstantBankBytes);
  const uint64_t first = std::max<uint64_t>(start, layout.parameter_base);
  for (uint64_t address = first + (-first % kWordBytes); address + kWordBytes <= end; address += kWordBytes) {
    const uint64_t offset = address - layout.parameter_base;
    const auto next = std::ranges::upper_bound(layout.parameters, offset, {}, &Parameter::offset);
    if (next == layout.parameters.begin()) continue;
    const Parameter& parameter = *std::prev(next);
    if (offset - parameter.offset + kWordBytes > parameter.size) continue;
    ArgumentWord& word = words.emplace_back(static_cast<size_t>(next - layout.parameters.begin() - 1));
    if (parameter.size > kWordBytes) word.offset_in_parameter = offset - parameter.offset;
    std::memcpy(&word.value, &constants.bytes[address - start], kWordBytes);
  }
  return words;
}

StopAddresses::StopAddresses(const Trace& trace, const Stop& stop) : trace_(&trace), stop_(&stop) {
  for (const MemoryImage& image : stop.memory) {
    if (image.space != Space::kConstant || image.bank != 0 || pointers_.size() >= kMaxArgumentPointers) continue;
    const KernelId kernel = trace.warp(image.warp).kernel;
    for (const ArgumentWord& word : list_argument_words(trace.kernel(kernel).layout, image))
      if (word.value > UINT32_MAX) pointers_.push_back({word, kernel});
    has_several_launches_ |= !pointers_.empty() && kernel != pointers_.front().kernel;
  }
}

const AddressRange* StopAddresses::find_mapping(DeviceAddress address) const {
  const auto next = std::ranges::upper_bound(stop_->mappings, address, {}, &AddressRange::start);
  return next != stop_->mappings.begin() && std::prev(next)->contains(address) ? &*std::prev(next) : nullptr;
}

bool StopAddresses::is_mapped(DeviceAddress address) const {
  if (!stop_->mappings.empty()) return find_mapping(address) != nullptr;
  return (looks_like_pointer(address.value) || is_argument(address)) &&
         std::ranges::none_of(stop_->unmapped, [&](const AddressRange& page) { return page.contains(address); });
}

bool StopAddresses::is_argument(DeviceAddress pointer) const {
  return std::ranges::any_of(pointers_, [&](const Pointer& each) { return each.word.value == pointer.value; });
}

std::optional<ArgumentOffset> StopAddresses::find_argument_offset(DeviceAddress address,
                                                                  std::optional<DeviceAddress> base) const {
  const AddressRange* mapping = find_mapping(address);
  const Pointer* nearest = nullptr;
  for (const Pointer& pointer : pointers_) {
    const DeviceAddress value(pointer.word.value);
    const bool is_nearby =
        value <= address && (mapping != nullptr ? mapping->contains(value) : address - value < kMappingBytes);
    if ((base ? value == *base : is_nearby) && (nearest == nullptr || value.value > nearest->word.value))
      nearest = &pointer;
  }
  if (nearest == nullptr) return std::nullopt;
  return ArgumentOffset{nearest->word, address, has_several_launches_ ? trace_->kernel(nearest->kernel).symbol : ""};
}

invalid_address::Unmapped StopAddresses::diagnose_address(DeviceAddress address,
                                                          std::optional<DeviceAddress> base) const {
  // A chain that ends early can give the whole address as its base.
  if (base && (base->value <= UINT32_MAX || (*base == address && !is_argument(address)))) base.reset();
  invalid_address::Unmapped diagnosis{address, find_argument_offset(address, base), base};
  if (diagnosis.argument) diagnosis.base = DeviceAddress(diagnosis.argument->word.value);
  if (!diagnosis.base) return diagnosis;
  diagnosis.is_base_unmapped = !is_mapped(*diagnosis.base);
  if (const AddressRange* mapping = find_mapping(*diagnosis.base)) diagnosis.base_mapping = *mapping;
  return diagnosis;
}

}  // namespace cudarr
