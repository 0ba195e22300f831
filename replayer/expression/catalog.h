// The names, types and cached memory accesses of one trace, loaded on first use.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "replayer/expression/debug_info.h"
#include "replayer/expression/syntax.h"
#include "replayer/memory/access_index.h"
#include "replayer/trace.h"

namespace cudarr {

struct KernelArgument {
  std::string name;  // As in the source, or else "arg0".
  const Type* type = nullptr;
  MemoryLocation location;  // In constant bank 0.
};

class Catalog {
 public:
  explicit Catalog(const Trace& trace) : trace_(trace) {}

  TypeStore& types() { return types_; }
  AccessCache& access_cache() { return access_cache_; }
  Result<DebugInfo*> get_debug_info(const Code& code);  // Null without -G.
  const std::vector<KernelArgument>& get_arguments(KernelId kernel, const Code& code);

  // Null if there is no such type. `debug` may be null.
  const Type* resolve_type(const TypeName& name, DebugInfo* debug);

 private:
  const Type* apply_derivations(const Type* base, const TypeName& name);
  const Type* get_argument_type(const std::string& declared, uint64_t size);

  const Trace& trace_;
  TypeStore types_;
  AccessCache access_cache_;
  std::map<const Code*, Result<std::unique_ptr<DebugInfo>>> debug_;
  std::map<KernelId, std::vector<KernelArgument>> arguments_;
};

}  // namespace cudarr
