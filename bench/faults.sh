#!/usr/bin/env bash
# Times the entire process of each corpus program that faults or asserts, natively and recorded.
# usage: bench/faults.sh CUDARR
# shellcheck source=bench/setup.sh
source "$(dirname "$0")/setup.sh"

export XDG_CACHE_HOME=$out # So that each recording is a first one.
names=$(sed -nE 's/.*"file": "(\w+)\.cu".*"native": "(fault|assert)".*/\1/p' tests/corpus/cases.json)
xargs -P "$(nproc)" -I{} nvcc -arch=sm_90 -O3 -lineinfo -g tests/corpus/{}.cu -o "$out/{}" <<<"$names"

measure_seconds() {
  local TIMEFORMAT=%2R
  { time "$@" &>/dev/null || true; } 2>&1
}
for name in $names; do
  printf '%-26s native %s s, recorded %s s, ' "$name" "$(measure_seconds "$out/$name")" \
    "$(measure_seconds "$cudarr" record -o "$out/$name.cdr" "$out/$name")"
  echo "$(stat -c %s "$out/$name.cdr") bytes"
done
