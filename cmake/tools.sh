# shellcheck shell=bash
# Finds or installs what the build needs. ./dev and .ci/run source it, in the repository's root.

tools=$PWD/.tools
cmake_options=()
toolkit=${CUDA_HOME:-/usr/local/cuda}
# Last, so that nothing there hides a program of the machine's own.
PATH=$PATH:$toolkit/bin:$tools/cuda/bin

log_message() { echo "dev: $*" >&2; }
has_command() { command -v "$1" >/dev/null; }
has_gpu() { nvidia-smi --list-gpus &>/dev/null; }

# has_min_version MINIMUM COMMAND...: whether the first version number that the command prints is high enough.
has_min_version() {
  [[ $("${@:2}" 2>/dev/null) =~ [0-9][0-9.]* ]] && printf '%s\n' "$1" "${BASH_REMATCH[0]}" | sort --version-sort -C
}

# Fails where there is no apt, or no right to use it.
install_debian_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if [[ -n ${CUDARR_NO_ROOT:-} ]] || ! has_command apt-get || ! has_command "${apt[0]}"; then
    log_message "without apt and root, these cannot be installed from Debian: ${missing[*]}"
    return 1
  fi
  log_message "installing with apt: ${missing[*]}"
  "${apt[@]}" update && "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# install_conda_packages NAME PACKAGE...: installs into .tools/NAME, once.
install_conda_packages() {
  local name=$1 done=$tools/$1/installed
  shift
  [[ -f $done && $(<"$done") == "$*" ]] && return
  if ! has_command micromamba; then
    log_message "missing: $*. Put that on the path, or install micromamba, which ./dev uses to get it from conda-forge."
    return 1
  fi
  log_message "installing from conda-forge into .tools/$name: $*"
  local action=create
  [[ -d $tools/$name/conda-meta ]] && action=install
  micromamba "$action" --yes --quiet --prefix "$tools/$name" --channel conda-forge "$@" && echo "$*" >"$done"
}

# use_conda_gcc VERSION: sets CC and CXX. They use the machine's C library, for which its other libraries were built.
use_conda_gcc() {
  local driver arch
  arch=$(uname -m)
  install_conda_packages "gcc$1" "gxx_impl_linux-${arch/x86_64/64}=$1"
  # Conda's additions put this directory on every program's library path, and cannot link if it has a space in it.
  rm -f "$tools/gcc$1"/lib/gcc/*/*/specs
  export CC=$tools/gcc$1/gcc CXX=$tools/gcc$1/g++
  export CMAKE_LIBRARY_PATH=/usr/lib/$arch-linux-gnu # With such a space, CMake cannot learn this from the compiler.
  for driver in "$CC" "$CXX"; do
    [[ -x $driver ]] && continue
    cat >"$driver" <<EOF
#!/bin/sh
exec "\${0%/*}/bin/$arch-conda-linux-gnu-${driver##*/}" --sysroot=/ -idirafter /usr/include/$arch-linux-gnu \\
  -B/usr/lib/$arch-linux-gnu "\$@"
EOF
    chmod +x "$driver"
  done
}

# Takes the compiler, CMake and every library from conda-forge, which needs no root.
use_conda_prefix() {
  local prefix=$tools/prefix
  install_conda_packages prefix 'gxx=16' 'cmake>=4.4' ninja capnproto zstd xxhash libsqlite elfutils zlib libedit cli11 \
    nlohmann_json minizip gtest gmock
  rm -f "$prefix"/lib/gcc/*/*/specs # As above.
  PATH=$prefix/bin:$PATH
  export CC=$prefix/bin/gcc CXX=$prefix/bin/g++ CMAKE_PREFIX_PATH=$prefix
  cmake_options+=(-DCUDARR_SHARED_LIBRARIES=ON)
}

# Only `cudarr record` needs CUDA, so a machine with neither a toolkit nor a GPU skips the download, except
# in CI.
need_cuda() {
  has_command nvcc || has_gpu || [[ -n ${CI:-} ]] || return 0
  # The headers are pinned, whatever the toolkit has: see Libraries.cmake.
  install_conda_packages cuda cuda-{cudart-dev_linux-64,crt-dev_linux-64,cupti-dev,gdb,nvdisasm,cuobjdump}=13.1 ||
    log_message "going on without; only recording needs it"
}

need_debian_libraries() {
  install_debian_packages ninja-build ccache libc6-dev capnproto libcapnp-dev libzstd-dev libxxhash-dev libsqlite3-dev libdw-dev \
    libelf-dev zlib1g-dev liblzma-dev libbz2-dev libedit-dev libncurses-dev libbsd-dev libmd-dev libcli11-dev \
    nlohmann-json3-dev libminizip-dev libgtest-dev libgmock-dev
}

need_build_tools() {
  if [[ -n ${CUDARR_NO_ROOT:-} || -d $tools/prefix ]] || ! need_debian_libraries; then use_conda_prefix; fi
  has_min_version 16 "${CXX:-c++}" -dumpversion || use_conda_gcc 16
  if ! has_min_version 4.4 cmake --version; then
    install_conda_packages cmake 'cmake>=4.4'
    PATH=$tools/cmake/bin:$PATH
  fi
  need_cuda
  export CMAKE_GENERATOR=Ninja
}

# Only the tests and linters of the JavaScript need Node.js.
need_node() {
  if ! has_min_version 26 node --version; then
    install_conda_packages node 'nodejs>=26'
    PATH=$tools/node/bin:$PATH
  fi
  [[ node_modules/.package-lock.json -nt package-lock.json ]] && return
  log_message "installing with npm into node_modules"
  npm ci --loglevel=error
}

need_browser() {
  [[ -n ${CHROMIUM:-} ]] || has_command chromium || install_debian_packages chromium ||
    { log_message "the page's tests need Chromium or Chrome: name it in CHROMIUM" && return 1; }
}

need_linters() {
  need_node
  install_debian_packages git clang-format-22 clang-tidy-22 shellcheck || log_message "going on with what is on the path"
  install_conda_packages lint 'ruff=0.16' 'mypy=2'
}
