#include "cli/commands/replay.h"
#include "cli/subcommand.h"

int main(int argc, char** argv) {
  cudarr::normalize_gdb_options({argv, argv + argc});
  return cudarr::run_command_line(argc, argv);
}
