# shellcheck shell=sh
# Runs a series of commands, called parts, each with its own time limit and log, and prints a summary of them.
# The bundle's run.sh sources this file.
#
# Call begin_parts, then run_part and record_part (or skip_part) for each, then end_parts.

# begin_parts FOLDER: with an empty name, the logs go to a new temporary folder.
begin_parts() {
  parts_folder=${1:-$(mktemp -d -t bfc-gpu-logs.XXXXXX)}
  parts_summary=$parts_folder/summary.txt
  if [ -z "$parts_folder" ] || ! mkdir -p -- "$parts_folder" || ! true >"$parts_summary"; then
    echo "run.sh: the logs cannot be written; name another folder with --logs" >&2
    exit 2
  fi
  parts_started=0 parts_passed=0 parts_failed=0 parts_skipped=0 part_group=''
  echo "The logs are in $parts_folder"
  trap 'interrupt_parts 129' HUP
  trap 'interrupt_parts 130' INT
  trap 'interrupt_parts 143' TERM
}

open_part() {
  parts_started=$((parts_started + 1))
  part_name=$1 part_began=$(date +%s)
  part_log=$parts_folder/$(printf '%02d-%s' "$parts_started" "$1" | tr -c 'A-Za-z0-9-' _).log
  true >"$part_log"
  printf '\n== %s\n' "$1"
}

# run_part NAME SECONDS COMMAND...: sets part_result and part_log.
run_part() {
  open_part "$1"
  part_limit=$2 part_status=0
  shift 2
  # The output goes to a file and not a pipe, which a process stuck in the driver would hold open for ever.
  # `timeout` leads a process group of its own, and signals all of it.
  timeout -k 5 "$part_limit" "$@" >>"$part_log" 2>&1 &
  part_group=$!
  tail -n +1 -s 0.05 -f --pid="$part_group" -- "$part_log" &
  wait "$part_group" 2>/dev/null || part_status=$?
  stop_part
  if [ "$part_status" = 0 ]; then
    part_result=passed
  elif [ "$part_status" = 124 ] || [ "$part_status" = 137 ] && [ $(($(date +%s) - part_began)) -ge "$part_limit" ]; then
    part_result='TIMED OUT'
  else
    part_result="FAILED ($part_status)"
  fi
}

# Kills the part's whole process group. A child that lived on would hold device memory that the next part needs.
stop_part() {
  kill -s KILL -- "-$part_group" 2>/dev/null
  part_group=''
  wait
}

# The summary grows part by part, so that it is there even if the machine goes down.
record_part() {
  case $part_result in
    passed) parts_passed=$((parts_passed + 1)) ;;
    skipped) parts_skipped=$((parts_skipped + 1)) ;;
    *) parts_failed=$((parts_failed + 1)) ;;
  esac
  printf '%-20s %-13s %4d s  %s\n' "$part_name" "$part_result" $(($(date +%s) - part_began)) "${part_log##*/}" \
    >>"$parts_summary"
}

# skip_part NAME REASON
skip_part() {
  open_part "$1"
  echo "skipped: $2" | tee -- "$part_log"
  part_result=skipped
  record_part
}

# Prints the summary, and fails if any part did.
end_parts() {
  echo "$parts_passed passed, $parts_failed failed, $parts_skipped skipped" >>"$parts_summary"
  printf '\n== summary (the logs are in %s)\n' "$parts_folder"
  cat -- "$parts_summary"
  [ "$parts_failed" = 0 ]
}

# interrupt_parts STATUS: Ctrl-C does not reach a part's process group, so the part is stopped from here.
interrupt_parts() {
  if [ -n "$part_group" ]; then
    stop_part
    part_result=INTERRUPTED
    record_part
  fi
  end_parts
  exit "$1"
}
