"""Starts the vLLM server's process, and talks to it.

vLLM lives apart because it pins torch and transformers, takes over `torch.distributed`, and gives
all of a GPU's memory back only when its process ends.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from envharness.core.errors import EnvHarnessError, InputError
from envharness.core.text import printable, shortened

# A variable and not a setting: a downloaded model's recipe must not choose what runs.
PYTHON_VARIABLE = "ENVHARNESS_VLLM_PYTHON"
_LAUNCHERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")
"""How the variables of `accelerate launch` begin. The engine is no member of that group."""
_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class VllmError(EnvHarnessError):
    """vLLM did not start, died, or does not sample as the model does."""


def vllm_python() -> str | None:
    """The Python that is meant to have vLLM, if there is one."""
    if not (named := os.environ.get(PYTHON_VARIABLE)):
        return sys.executable if importlib.util.find_spec("vllm") else None
    if not (found := shutil.which(named)):
        raise InputError(f"{PYTHON_VARIABLE} is {named!r}, which is no program. Correct it.")
    return found


def server_environment(python: str, device: torch.device) -> dict[str, str]:
    ours = {k: v for k, v in os.environ.items() if not (k.startswith(_LAUNCHERS) or "API_KEY" in k)}
    variables = _DEFAULTS | ours | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    # vLLM builds some kernels as it starts, with programs that were installed beside it.
    variables["PATH"] = os.pathsep.join([str(Path(python).parent), ours.get("PATH", os.defpath)])
    if device.type == "cuda":
        visible, index = ours.get("CUDA_VISIBLE_DEVICES"), device.index or 0
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    return variables


class ServerProcess:
    """For one thread at a time. It ends when it is closed, or when this process ends."""

    def __init__(self, python: str, device: torch.device, log: Path) -> None:
        self._log = log
        log.parent.mkdir(exist_ok=True)
        ours, theirs = socket.socketpair()
        with ours, theirs, log.open("ab") as output:
            try:
                self._process = subprocess.Popen(
                    [python, "-P", Path(__file__).with_name("server.py"), str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=server_environment(python, device),
                    start_new_session=True,  # Ctrl-C is for us to handle.
                )
            except OSError as error:
                raise VllmError(f"Cannot run {python}: {error.strerror}.") from None
            self._stream = ours.makefile("rwb")
        self.close = weakref.finalize(self, _stop, self._process, self._stream, os.getpid())

    def call(
        self, method: str, tensors: Iterable[tuple[str, torch.Tensor]] = (), **arguments: Any
    ) -> Any:
        """`tensors` follow the request, one at a time. After a fault the process is closed."""
        line = b""
        with contextlib.suppress(OSError):  # If it has died, its last words say why.
            self._send([method, arguments])
            for name, tensor in tensors:
                self._send([name, str(tensor.dtype).removeprefix("torch."), tensor.shape])
                self._stream.write(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
            self._stream.flush()
        with contextlib.suppress(OSError):
            line = self._stream.readline()
        reply = json.loads(line) if line.endswith(b"\n") else {"error": "its process died"}
        if "error" in reply:
            self.close()
            cause = printable(shortened(" ".join(reply["error"].split()), 400)).rstrip(".")
            raise VllmError(
                f"vLLM failed to {method.replace('_', ' ')}: {cause}. Its log is {self._log}."
            )
        return reply["result"]

    def _send(self, message: Any) -> None:
        self._stream.write(json.dumps(message).encode() + b"\n")


def _stop(process: "subprocess.Popen[bytes]", stream: Any, owner: int) -> None:
    if os.getpid() != owner:  # A fork of this process is ending.
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    with contextlib.suppress(OSError):
        stream.close()
