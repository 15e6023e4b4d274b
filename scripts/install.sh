# shellcheck shell=bash
# Sourced from the checkout's root. `install TARGET [PACKAGE...]` installs into .venv, which it makes if need be.

# shellcheck disable=SC2034
TEST_EXTRAS=dev,embeddings,mcp,openenv,parquet,ray,spreadsheetbench,swebench,textarena,train,webshop
# shellcheck disable=SC2034
TESTED_TORCH=torch==2.13.0
# shellcheck disable=SC2034
BFCL=bfcl-eval==2026.3.23 # Installed without its pins. torch brings mpmath.

install() {
    [[ -z ${ENVHARNESS_INSTALLED:-} ]] || return 0 # .ci/run has done it, with a faster installer.
    if [[ ! -x .venv/bin/pip ]]; then
        local python
        python=$(find_python) || return
        "$python" -m venv .venv || return
    fi
    echo "Installing $1 into .venv. The first time takes a few minutes." >&2
    .venv/bin/pip install --quiet --disable-pip-version-check --editable "$@"
}

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "envharness needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
    return 1
}
