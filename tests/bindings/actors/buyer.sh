#!/usr/bin/env bash
# A buyer with curl: buyer.sh LOCK FOLDER COUNT URL...
set -euo pipefail
lock=$1 folder=$2 count=$3 nodes=("${@:4}")

# Sends the same call to one node after another, until one answers.
call() {
    until curl --silent --fail --json "$2" "${nodes[RANDOM % ${#nodes[@]}]}/v1/$1"; do
        sleep 0.05
    done
}

for ((sold = 0; sold < count; sold++)); do
    id=$(cat /proc/sys/kernel/random/uuid)
    answer=$(call acquire "{\"lock\": \"$lock\", \"lease_ms\": 10000, \"wait_ms\": 60000, \"request_id\": \"$id\"}")
    echo $(($(<"$folder/stock") - 1)) >"$folder/stock"
    echo "$(jq --raw-output .token <<<"$answer") curl" >>"$folder/sales"
    call release "$(jq '{lease}' <<<"$answer")" >/dev/null
done
echo "= ok"
