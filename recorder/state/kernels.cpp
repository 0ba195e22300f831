#include "recorder/state/kernels.h"

#include <algorithm>

#include "recorder/protocol/protocol.h"

namespace cudarr {
namespace {

// Starting nvdisasm takes about as long as disassembling this many instructions, so a small module is disassembled in
// one run.
constexpr size_t kMaxPrefetchedInstructions = 8000;

}  // namespace

Result<KernelImage> KernelTable::read_image(const Module& module, const std::string& symbol, uint32_t device,
                                            const ReachLimits& reach) const {
  CUDARR_TRY(image, module.extract_kernel(symbol, reach));
  for (const UnresolvedSymbol& unresolved : image.unresolved)
    CUDARR_CHECK(CUDARR_CALL(debugger_.api(), readCodeMemory, device, image.code[unresolved.instruction].address.value,
                             &image.machine_code[size_t{unresolved.instruction.value} * kInstructionBytes],
                             kInstructionBytes));
  return std::move(image);
}

Result<> KernelTable::load(LoadedKernel& kernel, const ReachLimits& reach) {
  CUDARR_TRY(module, debugger_.get_module(kernel.function.module));
  CUDARR_TRY(image, read_image(*module, kernel.function.symbol, kernel.function.device, reach));
  kernel.image = std::move(image);
  return {};
}

LoadedKernel& KernelTable::add(LoadedFunction function, const ReachLimits& reach) {
  const std::scoped_lock lock(mutex_);
  LoadedKernel& kernel = kernels_.emplace_back(std::move(function));
  const auto loaded = debugger_.get_context_device(kernel.function.context).and_then([&](uint32_t device) {
    kernel.function.device = device;
    return load(kernel, reach);
  });
  if (!loaded)
    kernel.untraced = loaded.error().message;
  else if (kernel.image->omitted_instruction_count > 0)
    kernel.untraced = format_text(
        "it can call {} more instructions through pointers, and so much is disassembled only for a kernel that "
        "--kernel names",
        kernel.image->omitted_instruction_count);
  return kernel;
}

LoadedKernel& KernelTable::operator[](KernelId id) {
  const std::scoped_lock lock(mutex_);
  return kernels_.at(id.value);
}

std::vector<KernelImage> KernelTable::read_neighbours(const LoadedKernel& kernel) {
  std::vector<KernelImage> neighbours;
  const auto module = debugger_.get_module(kernel.function.module);
  const std::vector<std::string> symbols = module ? (*module)->list_kernel_symbols() : std::vector<std::string>();
  if (symbols.size() > protocol::kSmallModuleKernelCount) return neighbours;
  size_t instructions = 0;
  for (const std::string& symbol : symbols) {
    const auto was_launched = [&](const LoadedKernel& other) {
      return other.function.module == kernel.function.module && other.function.symbol == symbol;
    };
    if (was_launched(kernel) || std::ranges::any_of(kernels_, was_launched)) continue;
    auto image = read_image(**module, symbol, kernel.function.device);
    if (image &&
        (image->omitted_instruction_count > 0 || decoded_ahead_.contains(image->code[image->code.entry].address)))
      continue;
    if (image) instructions += image->code.instructions.size();
    if (!image || instructions > kMaxPrefetchedInstructions) break;
    neighbours.push_back(std::move(*image));
  }
  return neighbours;
}

Result<> KernelTable::decode(LoadedKernel& kernel) {
  const std::scoped_lock lock(mutex_);
  if (kernel.decoded) return {};
  if (!kernel.image) return fail("{}", kernel.untraced);
  if (!disassembler_) return std::unexpected(disassembler_.error());

  // Another module may since have taken the address, and then the code differs.
  auto ahead = decoded_ahead_.extract(kernel.entry());
  if (ahead && ahead.mapped().machine_code == kernel.image->machine_code &&
      ahead.mapped().code.functions == kernel.code().functions &&
      ahead.mapped().code.locations == kernel.code().locations) {
    kernel.image->code.instructions = std::move(ahead.mapped().code.instructions);
  } else {
    std::vector<KernelImage> neighbours = read_neighbours(kernel);
    std::vector<Disassembler::Job> jobs = {{kernel.image->code, kernel.image->machine_code}};
    for (KernelImage& neighbour : neighbours) jobs.push_back({neighbour.code, neighbour.machine_code});
    CUDARR_CHECK(Disassembler::decode(jobs, std::bind_front(&ListingCache::get_listing, &listings_, *disassembler_)));
    for (KernelImage& neighbour : neighbours) {
      const DeviceAddress entry = neighbour.code[neighbour.code.entry].address;
      decoded_ahead_.insert_or_assign(entry, std::move(neighbour));
    }
  }
  kernel.decoded = true;
  return {};
}

Result<> KernelTable::decode_at(LoadedKernel& kernel, std::span<const DeviceAddress> pcs) {
  if (const std::scoped_lock lock(mutex_);
      !kernel.decoded && kernel.image && kernel.image->omitted_instruction_count > 0)
    CUDARR_CHECK(load(kernel, {.max_instructions = 0, .called_addresses = pcs}));
  return decode(kernel);
}

Result<LoadedKernel*> KernelTable::find(const GridInfo& grid, uint32_t device) {
  const std::scoped_lock lock(mutex_);
  for (auto* list : {&kernels_, &unhooked_kernels_})
    for (auto kernel = list->rbegin(); kernel != list->rend(); ++kernel)
      if (kernel->image && kernel->function.module == grid.module && kernel->entry() == grid.entry) return &*kernel;

  CUDARR_TRY(module, debugger_.get_module(grid.module));
  const auto symbol = module->find_function_at(grid.entry);
  if (!symbol) return fail("no kernel is known at {:#x}", grid.entry.value);
  LoadedKernel unhooked_kernel{.function = {{}, device, grid.context, grid.module, *symbol},
                               .untraced = "it was launched by the driver or from the GPU, past the recorder's hooks"};
  CUDARR_CHECK(load(unhooked_kernel));
  return &unhooked_kernels_.emplace_back(std::move(unhooked_kernel));
}

LoadedKernel* KernelTable::find(DeviceAddress pc) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(kernels_.rbegin(), kernels_.rend(), [&](const LoadedKernel& kernel) {
    return kernel.image && kernel.code().find(pc);
  });
  return found == kernels_.rend() ? nullptr : &*found;
}

std::vector<LoadedKernel*> KernelTable::assign_unhooked_kernel_ids() {
  const std::scoped_lock lock(mutex_);
  std::vector<LoadedKernel*> assigned;
  for (LoadedKernel& unhooked_kernel : unhooked_kernels_) {
    unhooked_kernel.function.id = KernelId(kernels_.size() + assigned.size());
    assigned.push_back(&unhooked_kernel);
  }
  return assigned;
}

}  // namespace cudarr
