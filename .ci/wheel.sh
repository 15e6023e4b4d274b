#!/usr/bin/env bash
# Builds the wheel, installs it away from the checkout, and uses it there as a new user would.
# Given a pip requirement, such as a git URL, it installs that instead. $PYTHON picks the Python.
set -euo pipefail
examples=$PWD/examples
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
if ((!$#)); then
    "$scratch/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" .
    set -- "$scratch"/envharness-*.whl
fi
"$scratch/venv/bin/pip" install --quiet --no-compile "$@"
cd "$scratch"
venv/bin/envrigger demo --out demo
test -s demo/report.html

# Generated code must find its sandbox from the wheel too.
cat >stack.yaml <<'STACK'
version: 1
env: migration
task: train-0000
layers:
  - rules:
      source: |
        class NoDeleting(Rules):
            def filter_action(self, action, state):
                return Blocked() if action.name == "delete" else action
STACK
venv/bin/envrigger check stack.yaml

# These read files of ours that are not modules.
venv/bin/envrigger export verifiers stack.yaml --out exported
venv/bin/python "$examples/reference_import.py"
