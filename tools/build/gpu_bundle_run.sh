#!/bin/sh
# Runs bfc's GPU tests, benchmarks, Python checks and driver probe. Needs only x86-64 Linux and an NVIDIA driver.
set -u

usage() {
  cat <<'END'
usage: run.sh [--fake] [--own-libc] [all | test | bench | probe | python] [ARGUMENTS]

  --fake       use the fake driver, which checks this folder and says nothing of a GPU
  --own-libc   use this folder's C library even if the machine's is new enough
  ARGUMENTS    go to googletest or Google Benchmark, or name the probe's parts or the Python checks

The Python checks use the PyTorch and CuPy of $PYTHON (default python3), and skip what it lacks.

Exits with 0 if all went well, 1 if anything failed, and 3 if there is no usable driver.
END
}

here=$(dirname "$(readlink -f "$0")")
libraries=$here/lib
filter='-Fake*:*WithNoDriver*'
own_libc='' old_libc='' driver=''
export BFC_TEST_DRIVER=real
while :; do
  case ${1:-} in
    --fake) BFC_TEST_DRIVER=fake driver=$here/fake filter='-*WithNoDriver*' ;;
    --own-libc) own_libc=yes ;;
    -h | --help) usage && exit 0 ;;
    *) break ;;
  esac
  shift
done
command=${1:-all}
[ $# = 0 ] || shift
case $command:$# in
  all:0 | test:* | bench:* | probe:* | python:*) ;;
  *) usage >&2 && exit 2 ;;
esac

# The programs need a C library as new as the build's, and the driver may need one as new as the machine's.
built_with=$(cat "$here/libc/version")
machine=$(getconf GNU_LIBC_VERSION 2>/dev/null)
[ "$(printf '%s\n' "$built_with" "$machine" | sort -V | head -n 1)" = "$built_with" ] || own_libc=yes old_libc=yes
libraries=${driver:+$driver:}$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

start() {
  program=$here/bin/$1
  shift
  if [ -n "$own_libc" ]; then
    # This loader's default folders are those of the build's distribution.
    "$here/libc/ld-linux-x86-64.so.2" --library-path "$here/libc:$libraries:/usr/lib64" "$program" "$@"
  else
    LD_LIBRARY_PATH=$libraries "$program" "$@"
  fi
}

failed=0
run_test() {
  start driver_test "--gtest_filter=$filter" "$@" || failed=1
  start exit_test "$@" || failed=1
  start torch_test "--gtest_filter=$filter" "$@" || failed=1
}
run_bench() { start gpu_bench "$@" || failed=1; }
run_probe() {
  # Last comes the part that misuses the driver.
  [ $# != 0 ] || set -- witness capture waits stream-costs page-costs errors
  for part; do start gpu_probe "$part" || failed=1; done
}
run_python() {
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "Python checks skipped: $python is not Python 3.10 or later"
  elif [ -n "$old_libc" ]; then
    echo "Python checks skipped: the wheel needs $built_with"
  else
    # Not this folder's libraries, which could hide newer ones that PyTorch needs.
    LD_LIBRARY_PATH=${driver:-${LD_LIBRARY_PATH:-}} "$python" -B "$here/python/cuda_checks.py" "$@" || failed=1
  fi
}

if ! start gpu_probe driver; then
  echo "run.sh: nothing was run, since there is no usable driver" >&2
  exit 3
fi
[ "$BFC_TEST_DRIVER" = fake ] || nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null
case $command in
  all) run_test && run_bench && run_python && run_probe ;;
  test) run_test "$@" ;;
  bench) run_bench "$@" ;;
  probe) run_probe "$@" ;;
  python) run_python "$@" ;;
esac
exit "$failed"
