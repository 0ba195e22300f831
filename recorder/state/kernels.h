// The program's kernels, as the driver has loaded them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "postmortem/listing_cache.h"
#include "recorder/debugger/debugger.h"
#include "recorder/debugger/warps.h"
#include "recorder/symbolize/sources.h"
#include "sass/decode/disassembler.h"

namespace cudarr {

struct LoadedKernel {
  LoadedFunction function;           // Its device is the debugger's number for it.
  std::optional<KernelImage> image;  // Absent if its module could not be read.
  bool decoded = false;
  std::string untraced;  // Why the inline engine did not instrument it.

  const Code& code() const { return image->code; }
  DeviceAddress entry() const { return code()[code().entry].address; }
};

// Kernels keep their addresses. Any thread may call these functions; none of them waits for the program.
class KernelTable {
 public:
  explicit KernelTable(Debugger& debugger) : debugger_(debugger), disassembler_(Disassembler::find()) {}

  // A kernel whose code cannot be read, or not all of it, is added too, with the reason.
  LoadedKernel& add(LoadedFunction function, const ReachLimits& reach);
  LoadedKernel& operator[](KernelId id);
  Result<> decode(LoadedKernel& kernel);
  // The same for a stopped kernel. If its image left code out, it first gains the functions at `pcs`.
  Result<> decode_at(LoadedKernel& kernel, std::span<const DeviceAddress> pcs);
  const Result<Disassembler>& disassembler() const { return disassembler_; }

  // The kernel of a running grid. One that bypassed the hooks is read now, and has no id until
  // assign_unhooked_kernel_ids().
  Result<LoadedKernel*> find(const GridInfo& grid, uint32_t device);
  LoadedKernel* find(DeviceAddress pc);
  std::vector<LoadedKernel*> assign_unhooked_kernel_ids();

 private:
  Result<> load(LoadedKernel& kernel, const ReachLimits& reach = {});
  Result<KernelImage> read_image(const Module& module, const std::string& symbol, uint32_t device,
                                 const ReachLimits& reach = {}) const;
  std::vector<KernelImage> read_neighbours(const LoadedKernel& kernel);

  Debugger& debugger_;
  Result<Disassembler> disassembler_;
  ListingCache listings_{get_cache_directory("listings")};
  std::mutex mutex_;
  std::deque<LoadedKernel> kernels_, unhooked_kernels_;
  // Decoded along with another of their module, before their first launch.
  std::map<DeviceAddress, KernelImage> decoded_ahead_;
};

}  // namespace cudarr
