// A trace among the kinds of file that an output can replace.
#pragma once

#include "common/output_file.h"

namespace cudarr {

extern const FileKind kTraceFile;  // Defined in container.cpp, beside the magic number.

}  // namespace cudarr
