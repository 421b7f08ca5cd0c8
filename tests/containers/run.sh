#!/usr/bin/env bash
# Runs the container tests on the engines that DOCKER_HOST and KUBECONFIG name, or else on a
# private rig that lasts as long as they do. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PYTHON=${PYTHON:-python3}
PYTHON=$("$PYTHON" -c 'import sys; print(sys.executable)')
tests=("$PYTHON" -m pytest -v -p no:cacheprovider --timeout 900 tests/containers "$@")

# The rig has no route out, so install first.
"$PYTHON" -m pip install -q -c constraints.txt ray
"$PYTHON" -c 'from tests.support.reference import reference_python; reference_python()'

# Ray reads these when it is imported.
export RAY_USAGE_STATS_ENABLED=0
[ -n "${RAY_ADDRESS:-}" ] || export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # Nodes on loopback.

if [ -n "${DOCKER_HOST:-}" ] && [ -n "${KUBECONFIG:-}" ]; then
    exec "${tests[@]}"
elif [ -n "${DOCKER_HOST:-}${KUBECONFIG:-}" ]; then
    echo "Set both DOCKER_HOST and KUBECONFIG to use your engines, or neither for the rig." >&2
    exit 2
fi
exec bash tests/containers/rig/with-rig.sh "${tests[@]}"
