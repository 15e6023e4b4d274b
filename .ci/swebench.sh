#!/usr/bin/env bash
# Builds the images that the SWE-bench tests play in. Run it after `start_docker`, with the
# project's `python` on the PATH.
set -euo pipefail
DOCKER_HOST=$ENVHARNESS_TEST_DOCKER_HOST \
    python "$(dirname "$0")/../benchmarks/swebench/build_images.py" "$ENVHARNESS_SANDBOX_BASE"
