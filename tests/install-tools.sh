#!/usr/bin/env bash
# Installs the programs that the tests drive for real, where they are missing.
set -euo pipefail

# nginx and Squid are only unpacked, since installing them would make them system services.
servers=${XDG_CACHE_HOME:-$HOME/.cache}/openenv-test-servers
has_servers() { "$servers/usr/sbin/nginx" -v && "$servers/usr/sbin/squid" -v; } >/dev/null 2>&1

missing=()
for pair in stockfish:stockfish chromium:chromium node:nodejs git:git curl:curl openssl:openssl \
    microsocks:microsocks; do
    PATH="$PATH:/usr/games" command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
done
[ ${#missing[@]} -eq 0 ] && has_servers && exit 0

if ! command -v apt-get >/dev/null; then
    echo "The tests need Debian's nginx and Squid, and these programs on PATH: ${missing[*]}." >&2
    exit 1
fi
as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
echo "Getting nginx, Squid ${missing[*]} for the tests."
"${as_root[@]}" apt-get update -qq
mapfile -t libraries < <(apt-cache depends nginx squid | sed -n 's/^ *Depends: \(lib.*[0-9]\)$/\1/p')
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    --no-upgrade "${missing[@]}" "${libraries[@]}" fonts-dejavu-core >/dev/null

has_servers && exit 0
packages=$(mktemp -d)
trap 'rm -r "$packages"' EXIT
chmod 777 "$packages" # apt downloads as a user of its own.
(cd "$packages" && apt-get download -qq nginx squid squid-common squid-langpack)
mkdir -p "$servers"
for package in "$packages"/*.deb; do dpkg-deb --extract "$package" "$servers"; done
has_servers
