// The text of file paths.
#pragma once

#include <string>
#include <string_view>

namespace cudarr {

// Whether `path` ends in `extension`, such as ".cdr", in either case.
bool has_extension(std::string_view path, std::string_view extension);

// The real path of a file that a cubin's line table names.
//
// A compiler writes `.file "données.cu"` into PTX with C escapes: "donn\303\251es.cu". ptxas does not decode them, and
// splits the directory from the name at the last backslash. `path` is those two concatenated with '/':
// "donn\303/251es.cu".
std::string decode_ptx_path(std::string_view path);

}  // namespace cudarr
