# shellcheck shell=bash
# Finds or installs what the project's scripts need. Source it from the root of the checkout.

BFC_CACHE=${BFC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bfc}

say() { echo "bfc: $*" >&2; }
die() {
  say "$*"
  exit 2
}

# need_packages DEBIAN_PACKAGE...
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; expecting the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  [[ ${#missing[@]} != 0 ]] || return 0
  say "installing with apt: ${missing[*]}"
  if [[ $EUID != 0 ]]; then
    command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists that are there"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
    >/dev/null || die "apt-get could not install: ${missing[*]}"
}

# need_venv NAME PYPI_PACKAGE...: makes the Python environment $BFC_CACHE/NAME.
need_venv() {
  local prefix=$BFC_CACHE/$1
  shift
  [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
  need_packages python3 python3-venv ca-certificates
  say "installing from PyPI into $prefix: $*"
  { python3 -m venv --clear "$prefix" && "$prefix/bin/pip" install -q "$@"; } >&2 || die "pip could not install: $*"
  echo "$*" >"$prefix/.complete"
}

# need_conda NAME CONDA_FORGE_PACKAGE...: makes the environment $BFC_CACHE/NAME.
need_conda() {
  local prefix=$BFC_CACHE/$1 client
  shift
  [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
  say "installing from conda-forge into $prefix: $*"
  rm -rf "$prefix"
  mkdir -p "$BFC_CACHE"
  if client=$(command -v micromamba || command -v mamba || command -v conda); then
    "$client" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2
  else
    need_venv rattler 'py-rattler>=0.15'
    "$BFC_CACHE/rattler/bin/python" tools/build/conda_install.py "$prefix" "$@" >&2
  fi || die "could not install from conda-forge: $*"
  echo "$*" >"$prefix/.complete"
}

# TensorFlow's real allocator, schemas and profiler, and VMA.
need_peers() {
  need_conda peers python=3.12 'tensorflow=2.19.1=cpu*' vulkan-memory-allocator vulkan-headers
}

# PyTorch's CUDA allocator, as two libraries and their headers. Sets PYTORCH_FILES to the package's folder.
need_pytorch_allocator() {
  local package=torch==2.11.0 whole=$BFC_CACHE/pytorch-cuda
  # `tests/python/check.sh --cuda-build` may have installed the same release already.
  if grep -qsw "$package" "$whole/.complete"; then
    PYTORCH_FILES=$(echo "$whole"/lib/python3*/site-packages/torch)
    return
  fi
  # The allocator needs none of the package's dependencies, which are 4 GB of CUDA libraries.
  need_venv pytorch-c10 --no-compile --no-deps --target="$BFC_CACHE/pytorch-c10/files" "$package"
  # shellcheck disable=SC2034  # For the caller.
  PYTORCH_FILES=$BFC_CACHE/pytorch-c10/files/torch
}

# The last release of RMM whose pool is in its headers. Later ones compile the pool into librmm.so with
# a static CUDA runtime, which cannot be replaced and needs a driver. Sets RMM_FILES.
need_rmm_in_headers() {
  RMM_FILES=$BFC_CACHE/rmm-headers/files
  need_venv rmm-headers --no-compile --target="$RMM_FILES" librmm-cu13==26.4.0
}

# Prints the folder that holds cuda.h, or fails. It must agree with the search in cuda_headers.bzl.
cuda_include_dir() {
  local folder folders=(/usr/local/cuda/include /usr/include)
  [[ -z ${CUDA_HOME:-} ]] || folders=("$CUDA_HOME/include")
  for folder in "${folders[@]}"; do
    if [[ -f $folder/cudaTypedefs.h ]] && grep -qs cuGetProcAddress_v2 "$folder/cuda.h"; then
      echo "$folder"
      return
    fi
  done
  return 1
}

prepare_build() {
  need_packages g++ pkg-config protobuf-compiler libprotobuf-dev libabsl-dev libgtest-dev libgmock-dev \
    libbenchmark-dev libcli11-dev nlohmann-json3-dev rapidjson-dev libre2-dev libutfcpp-dev zlib1g-dev
  pkg-config --atleast-version=20220623 absl_base ||
    die "bfc needs abseil 20220623 or later, as in Debian 12 and Ubuntu 24.04; set PKG_CONFIG_PATH to use another"
  if [[ $(bazel --version 2>/dev/null) == "bazel 7."* ]]; then
    BAZEL=(bazel)
  else
    need_conda bazel bazel=7.7.1
    # The package's wrapper splits arguments at spaces, and needs an activated environment to find Java.
    # Bazel's own helpers find their libraries only from this output root.
    local home=$BFC_CACHE/bazel
    BAZEL=("$home/bin/bazel-real" "--server_javabase=$home/lib/jvm" "--output_user_root=$home/share/bazel")
  fi
  # Turn off Java's optimising compiler. On a small machine it takes more CPU time from the build than it saves.
  BAZEL+=(--host_jvm_args=-XX:TieredStopAtLevel=1)
  cuda_include_dir >/dev/null ||
    say "no CUDA 12 or later headers found (set CUDA_HOME), so this build is host-only"
}

# precompile CLANG OUTPUT FLAG...: the flags must agree with those of the files that will use it.
precompile() {
  mkdir -p "$(dirname "$2")"
  # The header comes from standard input, so that the result does not record the checkout's path.
  "$1" -x c++-header -std=c++20 -fpch-instantiate-templates "${@:3}" -o "$2" - <tools/build/precompiled.h
}

run_bazel() {
  # A newer compiler's new warning should stop CI, and not a user's build.
  [[ -z ${BFC_WERROR:-} || ! ${1:-} =~ ^(build|test|run)$ ]] || set -- "$1" --config=werror "${@:2}"
  "${BAZEL[@]}" "$@"
}
