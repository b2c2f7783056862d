#!/usr/bin/env bash
# check.sh [--git] [--cuda-build] [PYTEST ARGS]: builds the wheel, installs it in a new environment and tests it.
#
#   --git          installs from the last commit by its git URL, which is a whole build
#   --cuda-build   takes PyPI's PyTorch (5 GB) for conda-forge's CPU build, and runs its CUDA side on the fake driver
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh
# shellcheck source=tests/python/pytorch.sh
source tests/python/pytorch.sh

from_git='' cuda_build=''
while [[ ${1:-} == --git || ${1:-} == --cuda-build ]]; do
  if [[ $1 == --git ]]; then from_git=yes; else cuda_build=yes; fi
  shift
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

need_peers
if [[ -n $cuda_build ]]; then
  cuda_include_dir >/dev/null || die "--cuda-build needs the headers of CUDA 13"
  frameworks=$BFC_CACHE/pytorch-cuda
  need_venv pytorch-cuda --no-compile torch==2.11.0 cupy-cuda13x==14.2.0 pytest
else
  frameworks=$BFC_CACHE/pytorch
  need_pytorch
  # Nothing of CuPy's that needs the CUDA toolkit is used.
  "$frameworks/bin/python" -m pip install -q --disable-pip-version-check --root-user-action=ignore cupy-cuda13x==14.2.0
fi

if [[ -n $from_git ]]; then
  package=git+file://$PWD@$(git rev-parse HEAD)
else
  tools/build/wheel.sh "$scratch"
  package=$(echo "$scratch"/*.whl)
fi
python=$scratch/env/bin/python
"$frameworks/bin/python" -m venv --without-pip "$scratch/env"
"$frameworks/bin/python" -m pip --python "$python" install -q --disable-pip-version-check "$package"
# First with nothing else installed, and then with the frameworks in sight.
"$python" -c 'import bfc; bfc.Allocator().allocate(1)'
site='import sysconfig; print(sysconfig.get_path("purelib"))'
"$frameworks/bin/python" -c "$site" >"$("$python" -c "$site")/frameworks.pth"

if cuda_include=$(cuda_include_dir); then
  prepare_build
  run_bazel build //tests/cuda/fake:libcuda.so.1
  install -D -t "$scratch/fake" bazel-bin/tests/cuda/fake/libcuda.so.1
  export BFC_TEST_FAKE_DRIVER=$scratch/fake LD_LIBRARY_PATH=$scratch/fake
fi
export BFC_TEST_TENSORFLOW_PYTHON=$BFC_CACHE/peers/bin/python BFC_CACHE=$scratch/cache TMPDIR=$scratch
export PYTHONPATH=$PWD/examples/python OMP_NUM_THREADS=1
unset BFC_OPTIONS
"$python" -m pytest -q -rs -p no:cacheprovider tests/python "$@"

if [[ -n $cuda_build ]]; then
  cc -shared -fPIC -idirafter "$cuda_include" tests/python/fake_cudart.c "$scratch/fake/libcuda.so.1" -o "$scratch/runtime.so"
  LD_PRELOAD=$scratch/runtime.so "$python" tests/python/cuda_checks.py --no-kernels
fi
