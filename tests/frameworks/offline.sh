#!/bin/sh
# Runs a command with the frameworks' telemetry and cloud probes off, and, where the system allows
# it, in a network namespace that has only loopback.
set -eu

export AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true DO_NOT_TRACK=1
export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1
export JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1
# The second holds on Linux too: Ray takes 127.0.0.1, and seeks no route to a public name server.
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
PATH="$PATH:/usr/sbin:/sbin"

isolate="unshare --net"
[ "$(id -u)" = 0 ] || isolate="$isolate --map-root-user"

if $isolate ip link set lo up 2>/dev/null; then
    exec $isolate sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "No network namespace can be made here, so this runs on the host's network." >&2
exec "$@"
