// What a trace stores of a module that was built with -G.
#pragma once

#include "cubin/elf_image.h"
#include "sass/code.h"

namespace cudarr {

// The relocated `image` with zeros instead of all that does not describe the variables of `code`. Zeros compress to
// nothing, and the trace omits machine code, PTX and the compiler's command line. The function is idempotent.
Bytes strip_debug_image(const ElfImage& image, const Code& code);

}  // namespace cudarr
