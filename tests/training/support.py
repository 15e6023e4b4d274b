"""A toy env, and a model that has been trained on it for a few seconds."""

import functools
import os
import socket
import tempfile
from pathlib import Path

import envharness as eh
from envharness.workflows.train_check import DRILL_SETTINGS, Drill

eh.register("drill", Drill)
ONE_THREAD = {
    **os.environ,
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}
_FOLDER = tempfile.TemporaryDirectory()


def launcher():
    """`accelerate launch` for two processes, which use gloo on loopback where there is no GPU."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = [
            "--main_process_ip",
            "127.0.0.1",
            "--main_process_port",
            str(probe.getsockname()[1]),
        ]
    return ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", *address]


@functools.cache
def drilled():
    import torch

    torch.set_num_threads(1)
    result = eh.train_sft("drill", teacher="random", out=_FOLDER.name, settings=DRILL_SETTINGS)
    return Path(result.model)


def weights_of(folder):
    from safetensors.torch import load_file

    return load_file(Path(folder) / "model.safetensors")


def largest_difference(first, second):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)
