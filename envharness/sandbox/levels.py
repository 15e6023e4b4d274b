"""How strongly this machine can confine a process, and the opt-in for when it cannot."""

import os
import sys
import warnings
from enum import StrEnum

from envharness.core.errors import SandboxError

OPT_IN = "ENVHARNESS_ALLOW_UNCONFINED"


class Level(StrEnum):
    KERNEL = "kernel"
    """Landlock and seccomp."""
    CONTAINER = "container"
    """Inside our container: seccomp, and Landlock too if its kernel has it."""
    UNCONFINED = "unconfined"
    """A separate process with limits, and with all the user's access to files and the network."""


def landlock_version() -> int:
    """0 where there is no Landlock."""
    import py_landlock

    try:
        return int(py_landlock.get_abi_version())
    except py_landlock.LandlockError:
        return 0


def kernel_problem() -> str | None:
    """Why the kernel cannot confine a process, if it cannot."""
    if sys.platform != "linux":
        return f"only Linux has Landlock and seccomp, and this is {sys.platform}"
    try:
        import pyseccomp  # noqa: F401

        version = landlock_version()
    except (ImportError, RuntimeError, OSError) as error:
        return f"{error} (install libseccomp2, and the packages pyseccomp and py-landlock)"
    if not version:
        return "this kernel has no Landlock (it needs Linux 5.13 or later, with Landlock enabled)"
    return None


def process_level() -> Level:
    """The level of the process sandbox. Raises `SandboxError` where it must not run."""
    problem = kernel_problem()
    if problem is None:
        return Level.KERNEL
    refusal = f'The process sandbox cannot confine code here: {problem}. Use sandbox="docker"'
    if not hasattr(os, "fork"):
        raise SandboxError(f"{refusal}, or WSL 2.")
    if os.environ.get(OPT_IN) != "1":
        raise SandboxError(
            f"{refusal}, or set {OPT_IN}=1 to let generated code reach your files and the network."
        )
    return Level.UNCONFINED


def warn_unconfined() -> None:
    warnings.warn(
        f"{OPT_IN}=1: generated code can reach your files and the network.",
        RuntimeWarning,
        stacklevel=2,
    )
