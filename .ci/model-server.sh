#!/usr/bin/env bash
# Installs `transformers serve` and a small chat model where the tests look for them.
set -euo pipefail
home=${XDG_CACHE_HOME:-$HOME/.cache}/envharness-tests/model-server

[[ -x $home/bin/pip ]] || python3 -m venv "$home"
"$home/bin/pip" install --quiet torch==2.13.0 'transformers[serving]==5.27.*' requests
"$home/bin/python" - <<'PYTHON'
from huggingface_hub import snapshot_download

files = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
PYTHON
