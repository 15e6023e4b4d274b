"""Runs programs on verl and SkyRL, in a process of their own: importing them changes much."""

import os
import subprocess
import sys

import pytest

from tests.conftest import CACHE, ROOT
from tests.integrations.buttons import chatml_tokenizer


def installed_trainers():
    if not (folder := CACHE / "trainers").is_dir():
        pytest.skip("no verl or SkyRL: run .ci/trainers.sh")
    return folder


def run_with_trainers(program, folder, *arguments):
    """What it prints. In `folder`, it finds a tokenizer and a config under `model`."""
    paths = f"{ROOT}{os.pathsep}{installed_trainers()}"
    write_model(folder / "model")
    env = os.environ | {"PYTHONPATH": paths, "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, ROOT / "tests/integrations" / program, *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_model(folder):
    pytest.importorskip("trl", reason="the train extra is not installed")
    from transformers import Qwen3Config
    from trl.chat_template_utils import qwen3_instruct_2507_chat_template

    tokenizer = chatml_tokenizer()
    tokenizer.chat_template = qwen3_instruct_2507_chat_template
    tokenizer.save_pretrained(folder)
    Qwen3Config(architectures=["Qwen3ForCausalLM"]).save_pretrained(folder)
