#!/usr/bin/env bash
# Installs verifiers where the tests look for it. It conflicts with OpenEnv, so it stands apart.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${XDG_CACHE_HOME:-$HOME/.cache}/envharness-tests/verifiers

[[ -x $home/bin/pip ]] || python3 -m venv --clear "$home"
"$home/bin/pip" install --quiet uv
"$home/bin/uv" pip install --quiet --python "$home" 'verifiers>=0.4,<0.5' --editable .
