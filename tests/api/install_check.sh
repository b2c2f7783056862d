#!/usr/bin/env bash
# install_check.sh PREFIX: installs, moves the tree to the new folder PREFIX, and then builds and runs
# the present and the first release's C and C++ examples against it, through CMake and through pkg-config.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
# shellcheck source=tests/adapters/run_examples.sh
source tests/adapters/run_examples.sh
prefix=$(realpath -m "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

need_packages cmake make
tools/dev install "$scratch/before the move"
mv -T "$scratch/before the move" "$prefix"
export CFLAGS='-Wall -Wextra -Wpedantic -Werror' CXXFLAGS='-Wall -Wextra -Werror' PKG_CONFIG_PATH=$prefix/lib/pkgconfig
version=$("$prefix/bin/bfc" --version)
[[ $version == "bfc $(pkg-config --modversion bfc)" ]] || die "bfc.pc does not have the version of $version"

# A search and replace over the whole tree could update the frozen examples, and so hide the break that they
# are there to find.
frozen=$(cd tests/compat/v1/examples && find . -type f -not -path '*/__pycache__/*' | LC_ALL=C sort | xargs sha256sum | sha256sum)
[[ $frozen == b313bce27b7ea9cf* ]] || die "tests/compat/v1/examples must stay as the first release shipped it"

for examples in "${EXAMPLE_FOLDERS[@]}"; do
  say "building and running $examples"
  rm -rf "${scratch:?}"/{cmake,make,dumps}
  cmake -S "$examples" -B "$scratch/cmake" -DCMAKE_PREFIX_PATH="$prefix" --log-level=WARNING
  cmake --build "$scratch/cmake" -j "$(nproc)" -- -s
  run_examples "$scratch/cmake"

  cp -r "$examples" "$scratch/make"
  make -s -C "$scratch/make" -j "$(nproc)"
  run_examples "$scratch/make"
  "$prefix/bin/bfc" explain --json "$scratch"/dumps/*.pb | grep -E '"verdict": ?"full"' >/dev/null
done

# find_bfc ARGUMENTS: whether a project with no compiler, abseil or protobuf finds the package.
find_bfc() {
  local project
  project=$(mktemp -d -p "$scratch")
  printf '%s\n' 'cmake_minimum_required(VERSION 3.18)' 'project(p NONE)' "find_package(bfc $1)" \
    'get_target_property(library bfc::bfc IMPORTED_LOCATION)' >"$project/CMakeLists.txt"
  cmake -S "$project" -B "$project" -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_DISABLE_FIND_PACKAGE_{absl,Protobuf}=ON \
    >"$scratch/log" 2>&1
}
find_bfc "${version#bfc } EXACT REQUIRED" || die "$(cat "$scratch/log")"
! find_bfc "999 REQUIRED" || die "the package passes for version 999"
! find_bfc "REQUIRED COMPONENTS cxx" || die "the package offers bfc::cxx without abseil"
grep -q 'bfc::cxx needs abseil' "$scratch/log"

# A libbfc.so of another build is refused.
echo 'const void* bfc_internal_cxx_bridge(const char** tag) { return *tag = "bfc 0.0.0"; }' |
  cc -shared -fPIC -x c - -o "$scratch/other.so"
refusal=$(ulimit -c 0 && LD_PRELOAD=$scratch/other.so "$scratch/make/one_map" 2>&1 || true)
[[ $refusal == *'of another build (bfc 0.0.0)'* ]] || die "another build's libbfc.so was not refused: $refusal"
