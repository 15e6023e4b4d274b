#!/usr/bin/env bash
# Builds the wheel, installs it away from the checkout, and uses it there as a new user would.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" .
"$scratch/venv/bin/pip" install --quiet --no-compile "$scratch"/envharness-*.whl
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
