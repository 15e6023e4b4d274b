#!/usr/bin/env bash
# Installs what the tests import of verl and SkyRL, into a folder that they add to their path.
# verl pins another transformers and brings a GPU stack, so the rest comes from the `train` and
# `ray` extras of the Python that runs the tests.
set -euo pipefail
home=${XDG_CACHE_HOME:-$HOME/.cache}/envharness-tests/trainers

rm -rf "$home"
uv pip install --quiet --python "$(command -v python)" --no-deps --target "$home" \
    'verl>=0.9.1,<0.10' 'tensordict>=0.10,<0.11' pyvers orjson codetiming \
    'hydra-core>=1.3,<1.4' 'omegaconf>=2.3,<2.4' 'antlr4-python3-runtime==4.9.*' \
    'skyrl-gym>=0.4,<0.5' func-timeout 'skyrl>=0.3,<0.4' loguru jaxtyping wadler-lindig
rm -rf "$home/tests" "$home/scripts" # verl's wheel has folders named like ours.
