// What `cudarr --generate` prints. All of it is made from the table of subcommands.
#pragma once

#include <span>
#include <string>

#include "cli/subcommand.h"

namespace cudarr {

std::string generate_man_page(std::span<const Subcommand> commands);
std::string generate_bash_completion(std::span<const Subcommand> commands);
std::string generate_zsh_completion(std::span<const Subcommand> commands);

}  // namespace cudarr
