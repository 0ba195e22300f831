#!/usr/bin/env bash
# Checks that the recorder is compiled against the pinned CUDA headers, whichever toolkit CUDA_HOME and CPATH name.
# usage: tests/toolkits.sh [TOOLKIT...] [-- CMAKE_ARGUMENT...]
# Without a TOOLKIT it makes one whose headers do not compile.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

toolkits=()
while (($#)) && [[ $1 != -- ]]; do toolkits+=("$1") && shift; done
if ((${#toolkits[@]} == 0)); then
  toolkits=("$scratch/toolkit")
  mkdir -p "$scratch/toolkit/include"
  for header in cuda.h cudadebugger.h cupti_activity.h; do
    printf '#define CUDA_VERSION 13020\n#error the header of another release\n' >"$scratch/toolkit/include/$header"
  done
fi

for toolkit in "${toolkits[@]}"; do
  export CUDA_HOME=$toolkit CPATH=$toolkit/include:$toolkit/targets/x86_64-linux/include
  cmake -S . -B "$scratch/build" --fresh --log-level=ERROR -DCUDARR_TESTS=OFF -DCMAKE_BUILD_TYPE=None "${@:2}"
  cmake --build "$scratch/build" --target cudarr_self_test catch_fault --clean-first
done
