#include "postmortem/core_dump/core_dump.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "common/byte_reader.h"
#include "common/byte_writer.h"
#include "postmortem/core_dump/tables.h"
#include "sass/target/target.h"

namespace cudarr {
namespace core_dump {
namespace {

constexpr uint64_t kMaxModuleBytes = 1 << 30;

MemoryImage make_constant_image(unsigned bank, uint64_t offset, Bytes bytes) {
  return {.space = Space::kConstant,
          .bank = static_cast<uint8_t>(bank),
          .address = DeviceAddress(offset),
          .bytes = std::move(bytes)};
}

// The driver leaves 0 in the image for the address of one of its own routines, so those entries are unknown.
std::vector<MemoryImage> split_address_bank(std::span<const uint8_t> bank) {
  std::vector<MemoryImage> images;
  for (ByteReader reader(bank); !reader.at_end();) {
    const uint64_t offset = bank.size() - reader.remaining();
    const auto address = reader.read<uint64_t>();
    if (address == 0) continue;
    if (images.empty() || images.back().address.value + images.back().bytes.size() != offset)
      images.push_back(make_constant_image(kAddressBank, offset, {}));
    append(images.back().bytes, address);
  }
  return images;
}

class DumpSnapshot final : public Snapshot {
 public:
  DumpSnapshot(std::filesystem::path path, SectionReader sections, DumpTables tables)
      : path_(std::move(path)), sections_(std::move(sections)), tables_(std::move(tables)) {
    absent_ = find_absent_memory();
    if (!absent_.global)
      for (const Section& region : tables_.regions) mappings_.push_back({DeviceAddress(region.address), region.size});
  }

  AbsentMemory get_absent_memory() const override { return absent_; }
  std::span<const AddressRange> get_mappings() const override { return mappings_; }

  std::vector<uint32_t> get_active_devices() const override {
    std::vector<uint32_t> devices;
    for (uint32_t device = 0; device < tables_.devices.size(); ++device)
      if (tables_.devices[device].has_context) devices.push_back(device);
    return devices;
  }

  Result<uint32_t> count_sms(uint32_t device) const override { return tables_.devices.at(device).sm_warps.size(); }

  Result<std::vector<SmException>> read_exceptions(uint32_t device) const override {
    return tables_.devices.at(device).exceptions;
  }

  Result<std::vector<uint32_t>> find_sms_with_broken_warps(uint32_t device) const override {
    std::vector<uint32_t> sms;
    for (uint32_t sm = 0; const std::vector<DumpedWarp>& warps : tables_.devices.at(device).sm_warps) {
      if (std::ranges::any_of(warps, &WarpState::broken, &DumpedWarp::state)) sms.push_back(sm);
      ++sm;
    }
    return sms;
  }

  Result<std::vector<WarpState>> read_warps(uint32_t device, uint32_t sm) const override {
    std::vector<WarpState> states;
    for (const DumpedWarp& warp : tables_.devices.at(device).sm_warps.at(sm)) states.push_back(warp.state);
    return states;
  }

  Result<std::vector<GridInfo>> list_grids(uint32_t device) const override {
    std::vector<GridInfo> grids;
    for (const auto& [id, grid] : tables_.devices.at(device).grids) grids.push_back(grid.info);
    return grids;
  }

  Result<GridInfo> read_grid(uint32_t device, uint64_t id) const override {
    const auto& grids = tables_.devices.at(device).grids;
    const auto grid = grids.find(id);
    if (grid == grids.end()) return fail("{} has no grid {} on device {}", path_.string(), id, device);
    return grid->second.info;
  }

  std::vector<uint64_t> list_modules(uint32_t device) const override { return tables_.devices.at(device).modules; }

  Result<std::shared_ptr<const Module>> get_module(uint64_t handle) const override {
    const std::scoped_lock lock(module_mutex_);
    if (!latest_module_ || latest_module_handle_ != handle) {
      CUDARR_TRY(module, add_path(load_module(handle)));
      latest_module_ = std::make_shared<const Module>(std::move(module));
      latest_module_handle_ = handle;
    }
    return latest_module_;
  }

  Result<Registers> read_registers(const WarpState& state) const override {
    const DumpedWarp& warp = get_warp(state);
    Registers registers;
    for (const unsigned lane : warp.state.valid) {
      CUDARR_CHECK(add_registers(RegisterKind::kGeneral, warp.get_lane_row(lane), LaneMask::only(lane), registers));
      CUDARR_CHECK(add_registers(RegisterKind::kPredicate, warp.get_lane_row(lane), LaneMask::only(lane), registers));
    }
    CUDARR_CHECK(add_registers(RegisterKind::kUniform, warp.row, LaneMask::all(), registers));
    CUDARR_CHECK(add_registers(RegisterKind::kUniformPredicate, warp.row, LaneMask::all(), registers));
    return registers;
  }

  Result<std::vector<DeviceAddress>> read_call_stack(const WarpState& warp, unsigned lane) const override {
    std::vector<DeviceAddress> addresses;
    if (!warp.valid.has(lane)) return addresses;
    CUDARR_TRY(frames, add_path(sections_.read_table<CallFrameRow>(get_warp(warp).get_lane_row(lane))));
    std::ranges::stable_sort(frames.rows, {}, &CallFrameRow::level);
    for (const CallFrameRow& frame : frames.rows) addresses.emplace_back(frame.return_address);
    return addresses;
  }

  std::optional<uint32_t> read_shared_size(const WarpState& state) const override {
    const DumpedWarp& warp = get_warp(state);
    std::optional<uint64_t> size = warp.shared_size;
    if (!size && !absent_.shared) size = find_memory(SectionType::kSharedMemory, warp.block_row).size;
    return size && *size < uint64_t{1} << kClusterRankShift ? std::optional<uint32_t>(*size) : std::nullopt;
  }

  std::optional<AddressRange> read_stack_range(const WarpState& warp) const override {
    const Section stack = find_memory(SectionType::kLocalMemory, get_warp(warp).get_lane_row(warp.get_leader_lane()));
    if (stack.size == 0 || stack.size > kLocalAddressLimit || stack.address > kLocalAddressLimit - stack.size)
      return std::nullopt;
    return AddressRange{DeviceAddress(stack.address), stack.size};
  }

  std::vector<MemoryImage> read_constant_bank(const GridInfo& info, unsigned bank) const override {
    const DumpedGrid& grid = tables_.devices.at(info.device).grids.at(info.id);
    for (const ConstantBankRow& row : list_constant_banks(grid)) {
      if (row.bank != bank || row.size == 0) continue;
      Bytes bytes(std::min<uint64_t>(row.size, kConstantBankBytes));
      if (read_global(DeviceAddress(row.address), bytes)) return {make_constant_image(bank, 0, std::move(bytes))};
    }
    if (bank == 0) return build_launch_bank(grid);
    // The program can change its __constant__ variables, but not the compiler's banks.
    const auto module = bank == kVariableBank ? nullptr : get_module(info.module).value_or(nullptr);
    const auto kernel = module ? module->find_function_at(info.entry) : std::nullopt;
    if (!kernel) return {};
    for (ConstantBank& each : module->list_constant_banks(*kernel)) {
      if (each.index != bank || each.bytes.size() > kConstantBankBytes) continue;
      if (bank == kAddressBank) return split_address_bank(each.bytes);
      return {make_constant_image(bank, 0, std::move(each.bytes))};
    }
    return {};
  }

  bool read_global(DeviceAddress address, std::span<uint8_t> bytes) const override {
    while (!bytes.empty()) {
      const auto next = std::ranges::upper_bound(tables_.regions, address.value, {}, &Section::address);
      if (next == tables_.regions.begin()) return false;
      const Section& region = *std::prev(next);
      const uint64_t offset = address.value - region.address;
      if (offset >= region.size) return false;
      const size_t count = std::min<uint64_t>(bytes.size(), region.size - offset);
      if (!sections_.read_bytes(region, offset, bytes.first(count))) return false;
      address = address + count;
      bytes = bytes.subspan(count);
    }
    return true;
  }

  bool read_shared(const WarpState& warp, DeviceAddress address, std::span<uint8_t> bytes) const override {
    const Section memory = find_memory(SectionType::kSharedMemory, get_warp(warp).block_row);
    return memory.size > 0 && sections_.read_bytes(memory, address.value, bytes);
  }

  bool read_local(const WarpState& warp, unsigned lane, DeviceAddress address,
                  std::span<uint8_t> bytes) const override {
    if (!warp.valid.has(lane)) return false;
    const Section stack = find_memory(SectionType::kLocalMemory, get_warp(warp).get_lane_row(lane));
    return stack.size > 0 && sections_.read_bytes(stack, address.value - stack.address, bytes);
  }

 private:
  template <class T>
  Result<T> add_path(Result<T> result) const {
    if (!result) return fail("{} {}", path_.string(), result.error().message);
    return result;
  }

  // `state` is one that read_warps() returned.
  const DumpedWarp& get_warp(const WarpState& state) const {
    return *std::ranges::find(tables_.devices.at(state.slot.device).sm_warps.at(state.slot.sm), state.slot,
                              [](const DumpedWarp& warp) { return warp.state.slot; });
  }

  // Empty if the section is absent or damaged.
  Section find_memory(SectionType type, RowId parent) const {
    return sections_.find_section(type, parent).value_or(std::nullopt).value_or(Section());
  }

  std::vector<ConstantBankRow> list_constant_banks(const DumpedGrid& grid) const {
    return sections_.read_table<ConstantBankRow>(grid.row).value_or(Table<ConstantBankRow>()).rows;
  }

  // Constant banks are dumped as regions of global memory, even where the rest of that is skipped.
  bool has_only_constant_regions() const {
    std::set<uint64_t> banks;
    for (const DumpedDevice& device : tables_.devices)
      for (const auto& [id, grid] : device.grids)
        for (const ConstantBankRow& row : list_constant_banks(grid)) banks.insert(row.address);
    return std::ranges::all_of(tables_.regions, [&](const Section& region) {
      const auto bank = banks.lower_bound(region.address);
      return bank != banks.end() && *bank - region.address < region.size;
    });
  }

  // Before driver 565 a dump does not record its flags.
  AbsentMemory find_absent_memory() const {
    const auto is_missing = [&](SectionType type) { return sections_.count_sections(type) == 0; };
    if (const auto& metadata = tables_.metadata) {
      const auto has_flag = [&](uint32_t flag) { return (metadata->flags & flag) != 0; };
      return {has_flag(MetadataRow::kSkipGlobal) || tables_.regions.empty(), has_flag(MetadataRow::kSkipShared),
              has_flag(MetadataRow::kSkipLocal), has_flag(MetadataRow::kSkipConstant)};
    }
    return {has_only_constant_regions(), is_missing(SectionType::kSharedMemory), is_missing(SectionType::kLocalMemory),
            is_missing(SectionType::kConstantBanks) || tables_.regions.empty()};
  }

  Result<Module> load_module(uint64_t handle) const {
    const auto row = tables_.modules.find(handle);
    if (row == tables_.modules.end()) return fail("is damaged: it has no module {:#x}", handle);
    CUDARR_TRY(image, sections_.read_section(SectionType::kRelocatedModuleImage, row->second, kMaxModuleBytes));
    auto module = Module::open_relocated(std::move(image));
    if (!module) return fail("is damaged: {}", module.error().message);
    return module;
  }

  Result<> add_registers(RegisterKind kind, RowId parent, LaneMask lanes, Registers& registers) const {
    using enum SectionType;
    constexpr std::array kSectionTypes = {kRegisters, kUniformRegisters, kPredicates, kUniformPredicates};
    // The last register of each kind is a constant, such as RZ or PT.
    const size_t max_count = get_register_count(kind) - 1;
    CUDARR_TRY(bytes, add_path(sections_.read_section(kSectionTypes[std::to_underlying(kind)], parent,
                                                      max_count * sizeof(uint32_t))));
    size_t count = bytes.size() / sizeof(uint32_t);
    if (kind == RegisterKind::kUniform && count == 64) --count;  // Before Blackwell, URZ is UR63.
    ByteReader reader(bytes);
    for (size_t number = 0; number < count; ++number) {
      const Register reg = Register{kind} + number;
      const auto word = reader.read<uint32_t>();
      LaneValues values{.known = lanes};
      for (const unsigned lane : lanes) values.lanes[lane] = is_predicate(reg) ? uint32_t{word != 0} : word;
      registers.set(reg, lanes, values);
    }
    return {};
  }

  // The parts of constant bank 0 that the tables determine.
  std::vector<MemoryImage> build_launch_bank(const DumpedGrid& grid) const {
    std::vector<MemoryImage> images;
    const auto add_value = [&](uint64_t offset, const auto& value) {
      if (offset + sizeof value <= grid.parameter_offset)
        append(images.emplace_back(make_constant_image(0, offset, {})).bytes, value);
    };
    const Target& target = get_target(tables_.devices[grid.info.device].description.architecture);
    if (target.launch_constants) {
      add_value(target.launch_constants->block_size, grid.info.block_size);
      add_value(target.launch_constants->grid_size, grid.info.size);
    }
    if (target.windows && grid.info.windows) {
      add_value(target.windows->shared, grid.info.windows->shared.value);
      add_value(target.windows->local, grid.info.windows->local.value);
    }
    const uint64_t max_size = kConstantBankBytes - std::min(grid.parameter_offset, kConstantBankBytes);
    if (auto parameters = sections_.read_section(SectionType::kParameters, grid.row, max_size);
        parameters && !parameters->empty())
      images.push_back(make_constant_image(0, grid.parameter_offset, std::move(*parameters)));
    std::ranges::sort(images, {}, &MemoryImage::address);
    return images;
  }

  std::filesystem::path path_;
  SectionReader sections_;
  DumpTables tables_;
  AbsentMemory absent_;
  std::vector<AddressRange> mappings_;
  // A search can visit gigabytes of modules, so only one is cached.
  mutable std::mutex module_mutex_;
  mutable uint64_t latest_module_handle_ = 0;
  mutable std::shared_ptr<const Module> latest_module_;
};

Result<CoreDump> open_dump(const std::filesystem::path& path) {
  CUDARR_TRY(sections, SectionReader::open(path));
  CUDARR_TRY(tables, read_tables(sections));
  CoreDump dump;
  for (const DumpedDevice& device : tables.devices) dump.devices.push_back(device.description);
  if (const auto& metadata = tables.metadata) {
    if (metadata->driver_major != 0)
      dump.driver_version = format_text("{}.{:02}", metadata->driver_major, metadata->driver_minor);
    dump.cuda_version = format_text("{}.{}", metadata->cuda_major, metadata->cuda_minor);
    dump.timestamp = metadata->timestamp;
  }
  dump.snapshot = std::make_unique<DumpSnapshot>(path, std::move(sections), std::move(tables));
  return dump;
}

}  // namespace
}  // namespace core_dump

bool is_core_dump(const std::filesystem::path& path) {
  return core_dump::is_dump_header(core_dump::read_file_prefix(path, sizeof(Elf64_Ehdr)));
}

Result<CoreDump> CoreDump::open(const std::filesystem::path& path) {
  auto dump = core_dump::open_dump(path);
  if (!dump) return fail("{} {}", path.string(), dump.error().message);
  return dump;
}

}  // namespace cudarr
