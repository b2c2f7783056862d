#!/usr/bin/env bash
# run.sh [NAME] [SECONDS]: runs one fuzzer, or all in turn, for 600 seconds each unless told otherwise.
# Corpora last between runs, in $BFC_CACHE/fuzz/NAME. An input that fails is left beside that folder.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

[[ ! ${1:-} =~ ^[0-9]+$ ]] || set -- all "$@"
name=${1:-all} seconds=${2:-600}
[[ $# -le 2 && $seconds =~ ^[1-9][0-9]{0,6}$ ]] || die "usage: tools/dev fuzz [NAME] [SECONDS]"
known=$(tools/dev bazel query 'tests(//tests/fuzz:all)' | sed -n 's|^//tests/fuzz:\(.*\)_fuzz_test$|\1|p')
mapfile -t names <<<"$known"
if [[ $name != all ]]; then
  grep -qxF -- "$name" <<<"$known" || die "there is no fuzzer named '$name'; the names are: all ${names[*]}"
  names=("$name")
fi

failed=()
for name in "${names[@]}"; do
  corpus=$BFC_CACHE/fuzz/$name
  mkdir -p "$corpus"
  say "fuzzing $name for $seconds s"
  # Of two values for one flag, libFuzzer takes the later.
  flags=(-seed=0 -runs=-1 "-max_total_time=$seconds" -print_final_stats=1 "-artifact_prefix=$corpus-" "$corpus")
  tools/dev test --config=asan "//tests/fuzz:${name}_fuzz_test" --nocache_test_results --test_output=streamed \
    "--test_timeout=$((seconds + 600))" "${flags[@]/#/--test_arg=}" || failed+=("$name")
done
[[ ${#failed[@]} == 0 ]] || { say "failed: ${failed[*]}" && exit 1; }
