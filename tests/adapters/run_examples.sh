# shellcheck shell=bash
# What the checks that build and run the C and C++ examples share. Source it after tools/build/setup.sh.

# The present examples, and a frozen copy of the first release's. Both must work with today's headers and library.
# shellcheck disable=SC2034  # For the caller.
EXAMPLE_FOLDERS=(examples/cpp tests/compat/v1/examples/cpp)

# expect TEXT COMMAND...: the command must succeed and print the text.
expect() {
  local output
  output=$("${@:2}" 2>&1) || die "${*:2} failed: $output"
  [[ $output == *"$1"* ]] || die "${*:2} did not print \"$1\", but: $output"
}

# run_examples FOLDER: runs the example programs, built in that folder, that need no GPU.
# Dumps go to $scratch/dumps.
run_examples() {
  local -x BFC_OPTIONS=dump_dir=${scratch:?}/dumps
  expect '"weights", in 1 block' "$1/out_of_memory"
  expect ': 20 MiB in use' "$1/adapters"
  expect $'decoder, step 7: 4096\ndecoder, step 7: 1024' "$1/one_map"
}
