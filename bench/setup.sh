# shellcheck shell=bash disable=SC2034
# What each benchmark that needs a GPU sources first. It sets $cudarr from the first argument and $out to a scratch
# directory, goes to the repository's root and names the GPU. Without one it ends the benchmark.
set -euo pipefail
cudarr=$(realpath "$1")
cd "$(dirname "$0")/.."
source cmake/tools.sh
has_gpu || { log_message "there is no GPU, so bench/${0##*/} is left out" && exit 0; }

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | head -1
