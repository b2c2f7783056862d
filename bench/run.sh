#!/usr/bin/env bash
# run.sh [--peers[=alone|threads|latency|host]] [BENCHMARK FLAGS] [TRACE...]: what `tools/dev bench` does.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

peers="" flags=() traces=()
for argument; do
  case $argument in
    --peers) peers=all ;;
    --peers=alone | --peers=threads | --peers=latency | --peers=host) peers=${argument#*=} ;;
    --peers=*) die "$argument: the parts are alone, threads, latency and host" ;;
    -*) flags+=("$argument") ;;
    *) traces+=("$(cd "$CALLER_DIR" && realpath -- "$argument")") ;;
  esac
done
if [[ ${#traces[@]} == 0 ]]; then
  shopt -s nullglob
  traces=("${BFC_SHARED:-../shared}"/data/traces/*.csv)
  [[ ${#traces[@]} != 0 ]] || traces=(bench/traces/*.csv.gz)
fi

prepare_build
if [[ -z $peers ]]; then
  run_bazel build //bench:allocator_bench
  exec bazel-bin/bench/allocator_bench "${flags[@]}" "${traces[@]}"
fi

[[ ${#flags[@]} == 0 ]] || die "--peers takes traces only, not ${flags[*]}"
need_peers
need_packages libjemalloc2 libmimalloc2.0
run_bazel build //:libbfc.so //bench:flatten
# Built by hand, because it must use TensorFlow's abseil and protobuf and none of the project's.
prefix=$BFC_CACHE/peers
compare=$prefix/compare-$(cat bench/peers/* bench/workload.h allocator/include/bfc/bfc.h | cksum | cut -d ' ' -f 1)
if [[ ! -x $compare ]]; then
  say "compiling the comparison against TensorFlow and VMA"
  g++ -std=c++20 -O2 -DNDEBUG -I. -Iallocator/include -isystem "$prefix/lib/python3.12/site-packages/tensorflow/include" \
    -isystem "$prefix/include" bench/peers/compare.cc -o "$compare" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" \
    -Wl,--allow-shlib-undefined -ltensorflow_framework -labsl_synchronization -ldl -pthread
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
workloads=()
for trace in "${traces[@]}"; do
  name=$(basename "$trace")
  mkdir "$scratch/${#workloads[@]}"
  workloads+=("$scratch/${#workloads[@]}/${name%%.*}")
  bazel-bin/bench/flatten "$trace" >"${workloads[-1]}"
done
# jemalloc's thread-locals need more room than dlopen has by default.
GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384 TF_CPP_MIN_LOG_LEVEL=2 \
  "$compare" "$PWD/bazel-bin/libbfc.so" "$peers" "${workloads[@]}"
