#!/usr/bin/env bash
# run.sh [OPERATIONS] [BAZEL ARGS]: the soak, by default for 100 million operations. It is stopped after an hour.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

[[ ${1:--} != -* ]] || set -- 100000000 "$@"
[[ $1 =~ ^[1-9][0-9]{0,11}$ ]] || die "usage: tools/dev soak [OPERATIONS] [BAZEL ARGS]"
exec tools/dev test //tests/soak:soak_test "--test_env=BFC_SOAK_OPERATIONS=$1" '--test_filter=Soak.*' \
  --nocache_test_results --test_output=streamed --test_timeout=3600 "${@:2}"
