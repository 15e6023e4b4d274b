#!/usr/bin/env bash
# Installs the miniwob and webarena extras where the tests look for them. They get an environment
# of their own, since WebArena's pins clash with those of the train extra.
set -euo pipefail
home=${XDG_CACHE_HOME:-$HOME/.cache}/envharness-tests/browser

[[ -x $home/bin/python ]] || python3 -m venv "$home"
[[ -x $home/bin/uv ]] || "$home/bin/pip" install --quiet uv
"$home/bin/uv" pip install --quiet --python "$home/bin/python" \
    browsergym-miniwob==0.14.3 browsergym-webarena==0.14.3 miniwob==1.1.0
# This compiles what the driver imports, once, instead of in the first test.
"$home/bin/python" -c 'import browsergym.miniwob, browsergym.utils.obs, nltk, openai'
