# shellcheck shell=bash
# Source it after tools/build/setup.sh.

# need_rmm: sets RMM_FLAGS, RMM_FOLDERS and RMM_LIBRARIES. RMM's own CCCL comes before the toolkit's.
need_rmm() {
  local files=$BFC_CACHE/rmm/files folder
  need_venv rmm --no-compile --target="$files" librmm-cu13==26.10.0
  # shellcheck disable=SC2034  # For the caller.
  RMM_FLAGS=(-I"$files"/{librmm/include/rapids,librmm/include,rapids_logger/include})
  RMM_FOLDERS=("$files"/{librmm,rapids_logger}/lib64)
  RMM_LIBRARIES=()
  for folder in "${RMM_FOLDERS[@]}"; do RMM_LIBRARIES+=(-L"$folder"); done
  RMM_LIBRARIES+=(-lrmm -lrapids_logger)
}

# Prints the folder of a whole toolkit of CUDA 13 or later, or fails.
cuda_toolkit() {
  local home=${CUDA_HOME:-/usr/local/cuda}
  [[ -x $home/bin/nvcc && -d $home/include/cccl ]] && echo "$home"
}
