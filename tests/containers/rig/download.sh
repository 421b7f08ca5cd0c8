#!/usr/bin/env bash
# Fetches the engines, a Debian root file system and wheels into the folder $1, as root on Debian 12.
# Each part is moved into place when complete, so an interrupted run leaves nothing half done.
set -euo pipefail
cache=$1
root=$(cd "$(dirname "$0")/../../.." && pwd)
mkdir -p "$cache"

retry() { "$@" || { sleep 5; "$@"; } || { sleep 20; "$@"; }; }

fetch_docker() {
    # Unpacked rather than installed: no service starts, and the machine's own Docker stays as is.
    (cd "$1" && apt-get -o APT::Sandbox::User=root download -qq \
        docker.io containerd runc tini containernetworking-plugins) || return
    for package in "$1"/*.deb; do dpkg-deb -x "$package" "$1" || return; done
    rm "$1"/*.deb
}

fetch_kubernetes() {
    rmdir "$1"
    micromamba create -q -y --always-copy -p "$1" -c conda-forge --override-channels \
        'kubernetes-server=1.34' 'kubernetes-node=1.34' etcd
}

fetch_debian() {
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$1" >/dev/null &&
        rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/* "$1"/usr/share/{doc,locale}
}

# Everything that an image or the uv provider installs. PyPI's openenv is not among them, so any
# attempt to fetch it fails.
fetch_wheels() {
    local pip=("$PYTHON" -m pip download -q -d "$1" -c "$root/constraints.txt")
    "${pip[@]}" "$root[atari,kubernetes]" dumb-init hatchling setuptools six &&
        "${pip[@]}" --no-deps -r "$root/envs/chess_env/requirements.txt" &&
        # The images have Debian's Python, which is too old for the pinned soupsieve.
        "$PYTHON" -m pip download -q -d "$1" --no-deps --only-binary :all: \
            --python-version 3.11.2 soupsieve
}

# An interrupted debootstrap can leave the machine's /proc, /sys or /dev mounted in there.
attempt() {
    rm -rf --one-file-system "$cache/$1.part" && mkdir "$cache/$1.part" &&
        "fetch_$1" "$cache/$1.part"
}

fetch() {
    [ -d "$cache/$1" ] && return
    echo "rig: fetching $1"
    retry attempt "$1"
    mv "$cache/$1.part" "$cache/$1"
}

packages=(debootstrap iproute2 iptables libdevmapper1.02.1 libseccomp2 openssl procps util-linux)
installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if [ "$installed" != "${#packages[@]}" ] || [ ! -d "$cache/docker" ]; then
    # One unreachable source makes this fail even though Debian's own lists arrived.
    apt-get update -qq || true
    retry env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${packages[@]}" >/dev/null
fi
if [ ! -d "$cache/kubernetes" ] && ! command -v micromamba >/dev/null; then
    echo "rig: install micromamba, which fetches Kubernetes from conda-forge." >&2
    exit 1
fi

fetch docker
fetch kubernetes
fetch debian
wanted=$(cat "$0" "$root"/{pyproject.toml,constraints.txt} "$root"/envs/*/requirements.txt | sha256sum)
[ "$(cat "$cache/wheels.sum" 2>/dev/null)" = "$wanted" ] || rm -rf --one-file-system "$cache/wheels"
fetch wheels
echo "$wanted" >"$cache/wheels.sum"
