// What `cudarr replay` needs before its command line is parsed.
#pragma once

#include <span>

namespace cudarr {

// gdb's -ex and -batch have one dash, which CLI11 would read as sequences of short options. This gives them two.
void normalize_gdb_options(std::span<char*> arguments);

}  // namespace cudarr
