#!/usr/bin/env bash
# Runs a command beside private engines, then removes them. RIG_ENGINES may name only some.
# They get their own network, mount and process namespaces: nothing in there has a route out, and
# the kernel ends every process and mount when the command does.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ "$(id -u)" != 0 ] || ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))'; then
    echo "The rig needs root and Python 3.11 on Debian 12. Elsewhere, set DOCKER_HOST and KUBECONFIG." >&2
    exit 2
fi
export RIG_ENGINES=${RIG_ENGINES:-docker kubernetes registry slurm}
export RIG_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/openenv-rig
mkdir -p "$RIG_CACHE"
flock "$RIG_CACHE/lock" bash "$here/download.sh" "$RIG_CACHE"

# A short path, because those of Unix sockets are limited to 108 bytes.
RIG=$(mktemp -d /tmp/rig.XXXXXX)
export RIG
cgroups=(-path "*/${RIG##*/}*")
# containerd puts pods under k8s.io, which is this rig's to remove unless it is there already.
[[ $RIG_ENGINES != *kubernetes* ]] || [ -n "$(find /sys/fs/cgroup -maxdepth 2 -name k8s.io)" ] ||
    cgroups+=(-o -path '*/k8s.io*')
remove() {
    # The kernel empties the namespace a moment after its first process ends.
    for _ in $(seq 50); do
        find /sys/fs/cgroup -depth -type d \( "${cgroups[@]}" \) -delete 2>/dev/null &&
            rm -rf --one-file-system "$RIG" 2>/dev/null && return
        sleep 0.2
    done
    echo "rig: could not remove all of $RIG and its cgroups" >&2
}
trap remove EXIT
# Bash makes a background job ignore SIGINT, and the tests need it.
env --default-signal=INT,QUIT unshare --net --mount --pid --fork --kill-child --mount-proc \
    "$RIG_CACHE/docker/usr/bin/tini-static" -g -- bash "$here/engines.sh" "$@" &
namespace=$!
trap 'kill -KILL "$namespace"; exit 130' INT TERM HUP
wait "$namespace"
