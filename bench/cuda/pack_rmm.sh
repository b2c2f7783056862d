#!/usr/bin/env bash
# pack_rmm.sh FOLDER: puts RMM's pool, as gpu_bench loads it, into a GPU bundle's folder of libraries.
set -euo pipefail
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
# shellcheck source=bench/cuda/rmm.sh
source bench/cuda/rmm.sh
out=$1

if ! cuda=$(cuda_toolkit); then
  say "RMM's pool needs the toolkit of CUDA 13 or later, and is left out of the benchmarks"
  exit 0
fi
need_rmm
g++ -std=c++20 -O2 -DNDEBUG -shared -fPIC -s -x c++ bench/cuda/rmm_pool.cu "${RMM_FLAGS[@]}" -I"$cuda/include" \
  "${RMM_LIBRARIES[@]}" -L"$cuda/lib64" -lcudart_static -ldl -lrt -pthread -Wl,-z,defs -o "$out/librmm_pool.so"
for folder in "${RMM_FOLDERS[@]}"; do install -m 644 -t "$out" "$folder"/lib*.so; done
