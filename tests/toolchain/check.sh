#!/usr/bin/env bash
# Shows that the order of the layers, the lock analysis and the assertions are enforced where they should be. The linter
# and each build configuration must accept the correct code in mistakes.cc, and reject every mistake that it should find.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
# shellcheck source=tools/build/setup.sh
source tools/build/setup.sh

snippets=tests/toolchain/mistakes.cc
need_packages clang libclang-rt-dev llvm
# Inside the checkout, so that the linter finds .clang-tidy and .clang-format.
mkdir -p out
scratch=$(mktemp -d -p out)
trap 'rm -rf "$scratch"' EXIT

# rejects MARK COMMAND...: the command must fail, with an error on each line whose comment starts with MARK.
rejects() {
  local output line lines
  if output=$("${@:2}" 2>&1); then die "${*:2} accepts every mistake"; fi
  lines=$(grep -n "// $1" "$snippets" | cut -d : -f 1)
  for line in $lines; do
    # GCC reports an error inside a macro as a note on the line that uses the macro.
    grep -qE "mistakes\.cc:$line:[0-9]+: (error|note: in expansion)" <<<"$output" ||
      die "$output"$'\n'"${*:2} accepts the mistake at $snippets:$line"
  done
}

# No layer may be visible to an earlier one.
mapfile -t layers < <(sed -n 's/^    "\([a-z]*\)",$/\1/p' allocator/layers.bzl)
[[ $(printf '%s\n' "${layers[@]}" | sort) == "$(git ls-files 'allocator/*/*' | cut -d / -f 2 | sort -u)" ]] ||
  die "allocator/layers.bzl does not list exactly the folders of allocator/"
leaks=''
for ((i = 1; i < ${#layers[@]}; i++)); do
  for earlier in "${layers[@]:0:i}"; do
    leaks+=${leaks:+ + }"visible(//allocator/$earlier/..., kind(cc_library, //allocator/${layers[i]}/...))"
  done
done
leaks=$(tools/dev bazel query "$leaks")
[[ -z $leaks ]] || die "these are visible to an earlier layer: $leaks"

tools/dev lint "$snippets"
sed 's/^#ifdef BFC_WRONG$/#if 1/' "$snippets" >"$scratch/mistakes.cc"
rejects rejected tools/dev lint "$scratch/mistakes.cc"

# Without BFC_WERROR, so that these fail by their own flags.
unset BFC_WERROR
for config in asan tsan debug; do
  mark=rejected
  # This one uses the default compiler, which may be GCC.
  [[ $config != debug ]] || mark='rejected with assertions on'
  compile=(tools/dev bazel build "--config=$config" --output_groups=compilation_outputs)
  "${compile[@]}" //tests/toolchain:right
  rejects "$mark" "${compile[@]}" //tests/toolchain:wrong
done
