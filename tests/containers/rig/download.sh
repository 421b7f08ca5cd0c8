#!/usr/bin/env bash
# Fetches the engines, a Debian root file system and wheels into the folder $1, as root on Debian 12.
# Each part is moved into place when complete, so an interrupted run leaves nothing half done.
set -euo pipefail
cache=$1
root=$(cd "$(dirname "$0")/../../.." && pwd)
mkdir -p "$cache"

retry() { "$@" || { sleep 5; "$@"; } || { sleep 20; "$@"; }; }

update_lists() {
    # One unreachable source makes this fail even though Debian's own lists arrived.
    [ -n "${updated:-}" ] || apt-get update -qq || true
    updated=1
}

# Unpacked rather than installed: no service starts, and the machine's own programs stay as is.
unpack() {
    local folder=$1
    shift
    update_lists
    (cd "$folder" && apt-get -o APT::Sandbox::User=root download -qq "$@") || return
    for package in "$folder"/*.deb; do dpkg-deb -x "$package" "$folder" || return; done
    rm "$folder"/*.deb
}

from_conda_forge() {
    if ! command -v micromamba >/dev/null; then
        echo "rig: install micromamba, which fetches ${*:2} from conda-forge." >&2
        exit 1
    fi
    rmdir "$1"
    micromamba create -q -y --always-copy -c conda-forge --override-channels -p "$@"
}

fetch_docker() { unpack "$1" docker.io containerd runc tini containernetworking-plugins; }
fetch_registry() { unpack "$1" docker-registry; }
fetch_slurm() { unpack "$1" slurm{ctld,d,-client,-wlm-basic-plugins} munge libmunge2 libhwloc15; }
fetch_apptainer() { from_conda_forge "$1" 'apptainer=1.4'; }
fetch_kubernetes() { from_conda_forge "$1" 'kubernetes-server=1.34' 'kubernetes-node=1.34' etcd; }

fetch_debian() {
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$1" >/dev/null &&
        rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/* "$1"/usr/share/{doc,locale}
}

# Everything that an image or the uv provider installs. PyPI's openenv is not among them, so any
# attempt to fetch it fails.
fetch_wheels() {
    local pip=("$PYTHON" -m pip download -q -d "$1" -c "$root/constraints.txt")
    "${pip[@]}" "$root[atari,gym,kubernetes,openspiel]" dumb-init hatchling setuptools six &&
        # For a benchmark's own Python, to which our pins do not apply.
        "$PYTHON" -m pip wheel -q -w "$1" crafter==1.8.3 'numpy<2' 'setuptools<81' &&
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

packages=(debootstrap iproute2 iptables libdevmapper1.02.1 libseccomp2 libnuma1 openssl procps util-linux)
installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if [ "$installed" != "${#packages[@]}" ]; then
    update_lists
    retry env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${packages[@]}" >/dev/null
fi

for part in docker registry kubernetes slurm apptainer debian; do fetch "$part"; done

# Wheels are only ever added, so that checkouts with different requirements can share the folder.
wanted=$({ declare -f fetch_wheels; cat "$root"/{pyproject.toml,constraints.txt,envs/*/requirements.txt}; } | sha256sum)
if ! grep -qsxF "$wanted" "$cache/wheels.sum" || [ ! -d "$cache/wheels" ]; then
    echo "rig: fetching wheels"
    retry fetch_wheels "$cache/wheels"
    echo "$wanted" >>"$cache/wheels.sum"
fi
