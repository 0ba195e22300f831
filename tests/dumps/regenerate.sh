#!/usr/bin/env bash
# Makes the fixtures in this directory again, on a GPU. Each NAME names a fixture to add or to replace: CASE.VARIANT.
# usage: tests/dumps/regenerate.sh [NAME...]
set -euo pipefail
cd "$(dirname "$0")/../.."
source cmake/tools.sh
cd tests/dumps
has_gpu || { log_message "there is no GPU, so the core dumps stay as they are" && exit 0; }

names=("$@")
(($#)) || mapfile -t names < <(basename --suffix .core.gz -- *.core.gz)
dump_directory=$(mktemp -d)
trap 'rm -rf "$dump_directory"' EXIT
./collect.sh "$dump_directory" "${names[@]}"
for name in "${names[@]}"; do ./strip.py "$dump_directory/$name.core" "$name.core.gz"; done
