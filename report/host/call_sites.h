// Lists the host call sites that the formatters of this directory name for a value, so that a report can quote them.
#pragma once

#include <vector>

#include "analysis/host/writer_evidence.h"

namespace cudarr {

void append_call_sites(const AllocationInfo& info, std::vector<HostCallSite>& sites);
void append_call_sites(const AllocationOffset& position, std::vector<HostCallSite>& sites);
void append_call_sites(const ResolvedAddress& address, std::vector<HostCallSite>& sites);
void append_call_sites(const AddressDiagnosis& diagnosis, std::vector<HostCallSite>& sites);
void append_call_sites(const HostCause& cause, std::vector<HostCallSite>& sites);  // Without that of `cause.event`.
void append_call_sites(const WriterCaveat& caveat, std::vector<HostCallSite>& sites);

}  // namespace cudarr
