#!/usr/bin/env bash
# Installs the programs that the tests drive for real, where they are missing.
set -euo pipefail

missing=()
for pair in stockfish:stockfish chromium:chromium node:nodejs git:git curl:curl openssl:openssl; do
    PATH="$PATH:/usr/games" command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
done
[ ${#missing[@]} -eq 0 ] && exit 0

if ! command -v apt-get >/dev/null; then
    echo "The tests need these programs on PATH: ${missing[*]}. Install them and run again." >&2
    exit 1
fi
as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
echo "Installing ${missing[*]} for the tests."
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" fonts-dejavu-core >/dev/null
