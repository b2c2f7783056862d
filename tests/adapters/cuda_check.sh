#!/usr/bin/env bash
# cuda_check.sh PREFIX: the adapters that need the CUDA toolkit, against an installed tree.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
# shellcheck source=bench/cuda/rmm.sh
source bench/cuda/rmm.sh
# shellcheck source=tests/adapters/run_examples.sh
source tests/adapters/run_examples.sh

[[ -f ${1:-}/lib/libbfc.so ]] || die "usage: $0 PREFIX, after tools/dev install PREFIX"
prefix=$(realpath "$1")
cuda=$(cuda_toolkit) || die "this needs the toolkit of CUDA 13 or later (set CUDA_HOME)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prepare_build
need_rmm
run_bazel build //tests/cuda/fake:libcuda.so.1

bfc=(-I"$prefix/include" -L"$prefix/lib" -lbfc)
toolkit=(-isystem "$cuda/include/cccl" -isystem "$cuda/include")
host=(g++ -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Werror -x c++)
suite=(tests/adapters/cuda_adapters.cu -I. "${toolkit[@]}" "${bfc[@]}" -lgtest_main -lgtest)
nvcc=("$cuda/bin/nvcc" -Werror=all-warnings)

jobs=()
{
  "${host[@]}" "${suite[@]}" -o "$scratch/toolkit"
  # With the CPU as Thrust's device, the example runs for real.
  "${host[@]}" examples/cpp/thrust_sort.cu -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP "${toolkit[@]}" "${bfc[@]}" \
    -o "$scratch/thrust_on_cpu"
  "${nvcc[@]}" -std=c++20 examples/cpp/rmm_resource.cu "${RMM_FLAGS[@]}" "${RMM_LIBRARIES[@]}" "${bfc[@]}" -o "$scratch/rmm_resource"
} &
jobs+=($!)
{
  "${host[@]}" -DWITH_RMM -DCUDA_API_PER_THREAD_DEFAULT_STREAM "${RMM_FLAGS[@]/#-I/-isystem}" "${suite[@]}" \
    "${RMM_LIBRARIES[@]}" -o "$scratch/rmm"
  "${nvcc[@]}" -std=c++17 examples/cpp/thrust_sort.cu "${bfc[@]}" -o "$scratch/thrust_sort"
} &
jobs+=($!)
failed=0
for job in "${jobs[@]}"; do wait "$job" || failed=1; done
[[ $failed == 0 ]] || die "the CUDA adapters do not compile"

LD_LIBRARY_PATH=$PWD/bazel-bin/tests/cuda/fake:$prefix/lib:$(IFS=: && echo "${RMM_FOLDERS[*]}")
export LD_LIBRARY_PATH
"$scratch/toolkit" --gtest_brief=1
"$scratch/rmm" --gtest_brief=1
expect 'the least is 1.' "$scratch/thrust_on_cpu"
# The vector alone fits, so this fails only if the temporary storage comes from the pool too.
failure=$(BFC_OPTIONS=limit=5MiB,dump_dir=,max_logs=0 "$scratch/thrust_on_cpu" 2>&1 || true)
[[ $failure == *'host_bfc is out of memory (full)'* ]] || die "Thrust's sort did not use the pool: $failure"
