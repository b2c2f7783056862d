#!/usr/bin/env bash
# bridge_tag_test.sh DIGEST_SCRIPT LIBBFC PROGRAM HEADER...: a change to an interface that crosses the C++ bridge
# must change its tag, and a change to comments or layout must not. PROGRAM uses libbfc_cxx.so.
set -euo pipefail
export LC_ALL=C
digest=$1 library=$2 program=$3 headers=("${@:4}")
copy=$TEST_TMPDIR/headers

fail() { echo "FAILED: $*" >&2 && exit 1; }

# digest_after HEADER SED_SCRIPT: the digest of the headers, with that edit made to one of them.
digest_after() {
  rm -rf "$copy"
  install -D -m 644 -t "$copy" "${headers[@]}"
  [[ -f $copy/$1 ]] || fail "the digest does not cover $1"
  sed -zE "$2" "$copy/$1" >"$TEST_TMPDIR/edited"
  ! cmp -s "$copy/$1" "$TEST_TMPDIR/edited" || fail "this edit no longer applies to $1: $2"
  mv "$TEST_TMPDIR/edited" "$copy/$1"
  "$digest" "$copy"/*
}

original=$("$digest" "${headers[@]}")
changes() {
  edited=$(digest_after "$2" "$3")
  [[ $edited != "$original" ]] || fail "the tag does not change when $1"
}
keeps() {
  edited=$(digest_after "$2" "$3")
  [[ $edited == "$original" ]] || fail "the tag changes when $1"
}

keeps "line comments are removed" timeline.h 's@ *// [^\n]*@@g'
keeps "a comment has quotes in it" backing.h $'s@class Backing \\{@& // It\'s "odd /*\\n@'
keeps "a block comment is added" hooks.h 's@struct Hooks@/* Two\n * "lines // **/ &@'
keeps "declarations are wrapped differently" timeline.h 's@Stream stream, @Stream stream,\n    @g; s@\) = 0@)=0@g'
keeps "a macro's lines are joined" cxx_bridge.h 's@ *\\\n *@ @g'

for class in backing.h:{Backing,VirtualMemory} timeline.h:{Timeline,Capture} counter_timeline.h:CounterTimeline; do
  changes "${class#*:} gains a method" "${class%:*}" "s@class ${class#*:} [^{]*\\{@& virtual void Added();@"
done
changes "a method is removed" timeline.h 's@virtual void Discard[^;]*;@@'
changes "two methods swap places" timeline.h 's@(virtual bool IsOpen[^;]*;)([^;]*;)@\2\n\1@'
changes "a parameter's type changes" backing.h 's@Acquire\(uint64_t@Acquire(uint32_t@'
changes "a struct's members swap places" backing.h 's@(uint64_t address = 0;)([^;]*;)@\2\1@'
changes "a callback's type changes" hooks.h 's@function<bool\(@function<int(@'
changes "an enumerator is added" verdict.h 's@kFull,@kAdded, &@'
changes "the table gains an entry" cxx_bridge.h 's@struct Bridge \{@& void (*added)();@'
changes "code follows a string with // in it" hooks.h 's@struct Hooks \{@& const char* s = "//"; int a;@'
with_a=$edited
changes "that code differs" hooks.h 's@struct Hooks \{@& const char* s = "//"; int b;@'
[[ $edited != "$with_a" ]] || fail "a // inside a string hides the rest of its line"

# Building libbfc.so again from edited headers would take minutes, so write their digest into a copy of it.
run_with_digest() {
  sed "s/$original/$1/" "$library" >"$TEST_TMPDIR/libbfc.so.0"
  (ulimit -c 0 && LD_PRELOAD=$TEST_TMPDIR/libbfc.so.0 "$program" --gtest_filter=Bridge.CarriesHooks* 2>&1)
}
run_with_digest "$original" >/dev/null || fail "libbfc_cxx.so refuses a libbfc.so that has the same interfaces"
if output=$(run_with_digest "$edited") || [[ $output != *'which is of another build'* ]]; then
  fail "libbfc_cxx.so does not refuse a libbfc.so that has other interfaces: $output"
fi
