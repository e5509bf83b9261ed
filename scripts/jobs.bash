# shellcheck shell=bash
# For scripts that must leave nothing running, whether a signal goes to them alone or to their process group.

# Starts a command in a process group of its own, so that it can be ended with all that it has started.
in_job() {
  set -m
  "$@" </dev/null &
  set +m
}

# Runs a command. Bash would put off a trap until a command in the foreground had ended.
job() {
  in_job "$@"
  wait $!
}

end_jobs() {
  local group deadline=$((SECONDS + 30))
  for group in $(jobs -p); do
    kill -TERM -- "-$group" || continue
    while kill -0 -- "-$group" && ((SECONDS < deadline)); do sleep 0.05; done
    kill -KILL -- "-$group" || true
  done 2>/dev/null
}

# However the script ends, its jobs are ended, and then this function runs. A further signal does not cut that short.
at_exit() {
  # shellcheck disable=SC2064
  trap "trap '' HUP INT PIPE TERM; end_jobs; $1" EXIT
  trap "trap '' HUP INT TERM; exit 129" HUP
  trap "trap '' HUP INT TERM; exit 130" INT
  trap "trap '' HUP INT TERM; exit 143" TERM
}
