# Shared by the scripts beside it. They keep a three-node cluster, and its data, on this machine.
#
#   QUORLOCK_CLUSTER_DIR   data, logs and pid files (default: .local-cluster in the checkout)
#   QUORLOCK_BIN           the program (default: a release build of this checkout)
#   QUORLOCK_CLIENT_PORTS  three ports with spaces between (default: 7181 7182 7183)
#   QUORLOCK_PEER_PORTS    likewise (default: 7281 7282 7283)
# shellcheck shell=bash
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dir=${QUORLOCK_CLUSTER_DIR:-$checkout/.local-cluster}
program=${QUORLOCK_BIN:-${CARGO_TARGET_DIR:-$checkout/target}/release/quorlock}
read -r -a client_ports <<<"${QUORLOCK_CLIENT_PORTS:-7181 7182 7183}"
read -r -a peer_ports <<<"${QUORLOCK_PEER_PORTS:-7281 7282 7283}"

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

require_node() {
  [[ ${1:-} == [123] ]] || fail "give a node: 1, 2 or 3"
}

build() {
  [[ -n ${QUORLOCK_BIN:-} ]] || cargo build --release --manifest-path "$checkout/Cargo.toml"
}

client_address() { echo "127.0.0.1:${client_ports[$1 - 1]}"; }
peer_address() { echo "127.0.0.1:${peer_ports[$1 - 1]}"; }
endpoints() { echo "$(client_address 1),$(client_address 2),$(client_address 3)"; }

# Prints the node's pid if it runs. After a reboot, the pid in the file may be another program's.
pid_of() {
  local pid
  pid=$(cat "$dir/node$1.pid" 2>/dev/null) || return 1
  [[ $(ps -ww -o args= -p "$pid") == *" serve --id $1 --listen $(client_address "$1") "* ]] || return 1
  echo "$pid"
}

# Returns when the node listens.
start_node() {
  local log=$dir/node$1.log pid
  pid_of "$1" >/dev/null && return
  mkdir -p "$dir"
  [[ ! -f $log ]] || mv "$log" "$log.previous"
  QUORLOCK_LOG=info,openraft=off,sled=off nohup "$program" serve --id "$1" --listen "$(client_address "$1")" \
    --peer-listen "$(peer_address "$1")" --data-dir "$dir/node$1" \
    --initial-cluster "1=$(peer_address 1),2=$(peer_address 2),3=$(peer_address 3)" \
    </dev/null >"$log" 2>&1 &
  pid=$!
  echo "$pid" >"$dir/node$1.pid"
  until grep -qs ' listening ' "$log"; do
    kill -0 "$pid" 2>/dev/null || fail "node $1 did not start: $(tail -n 1 "$log")"
    sleep 0.05
  done
}

# Sends the node a signal, and returns when it has gone.
signal_node() {
  local pid
  pid=$(pid_of "$2") || return 0
  kill "-$1" "$pid"
  for _ in {1..600}; do
    pid_of "$2" >/dev/null || { rm -f "$dir/node$2.pid"; return; }
    sleep 0.05
  done
  fail "node $2 (pid $pid) has not stopped; use kill-node"
}

QUORLOCK_ENDPOINTS=$(endpoints)
export QUORLOCK_ENDPOINTS
