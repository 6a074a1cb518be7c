# shellcheck shell=bash
# How `.ci/run` times its stages and runs them side by side. $scratch must name a folder.

declare -A _started=()

# stage NAME COMMAND...: runs it in a subshell, and prints the time that it took.
stage() (_timed "$@")

# begin NAME COMMAND...: the same in the background, in a process group of its own.
begin() {
  set -m
  _hand_back "$@" </dev/null >"$scratch/$1.log" 2>&1 &
  _started[$1]=$!
  set +m
}

# finish NAME...: waits for stages that were begun, and shows their output. This shell gets the
# WORKBENCH_TEST_ variables that they exported, and what they put in front of the PATH.
finish() {
  local name status
  for name; do
    status=0
    wait "${_started[$name]}" || status=$?
    unset "_started[$name]"
    cat "$scratch/$name.log"
    if [ "$status" != 0 ]; then
      echo "== $name failed" >&2
      return "$status"
    fi
    source "$scratch/$name.env"
  done
}

stop_stages() {
  local group
  for group in "${_started[@]}"; do
    kill -- "-$group" 2>/dev/null || true
    wait "$group" || true
  done
}

_timed() {
  local TIMEFORMAT="== $1: %0R s (CPU: %0U s user, %0S s system)"
  shift
  time "$@"
}

_hand_back() {
  local path=$PATH variable
  unset "${!WORKBENCH_TEST_@}" # Or stale values would be handed back.
  _timed "$@"
  {
    printf 'PATH=%q$PATH\n' "${PATH%"$path"}"
    for variable in "${!WORKBENCH_TEST_@}"; do
      printf 'export %s=%q\n' "$variable" "${!variable}"
    done
  } >"$scratch/$1.env"
}
