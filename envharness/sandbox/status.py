"""Which sandboxes this machine can run."""

from collections.abc import Callable

from envharness.core.errors import describe
from envharness.core.records import Record
from envharness.sandbox import levels

_DOCKER_SECONDS = 2


class SandboxStatus(Record):
    name: str
    usable: bool
    detail: str
    """The level in force, or the cause and the fix."""


def sandbox_status() -> list[SandboxStatus]:
    """Starts nothing, and never raises."""
    return [_status("process", _process_detail), _status("docker", _docker_detail)]


def _status(name: str, detail: Callable[[], str]) -> SandboxStatus:
    try:
        return SandboxStatus(name=name, usable=True, detail=detail())
    except Exception as error:
        return SandboxStatus(name=name, usable=False, detail=describe(error))


def _process_detail() -> str:
    if levels.process_level() is levels.Level.KERNEL:
        return f"confined by the kernel: Landlock (ABI {levels.landlock_version()}) and seccomp"
    return (
        f"UNCONFINED, because {levels.OPT_IN}=1 and {levels.kernel_problem()}: "
        "generated code can reach your files and the network"
    )


def _docker_detail() -> str:
    from envharness.sandbox import daemon, image  # The SDK is slow to import.

    with daemon.docker_client(_DOCKER_SECONDS) as client:
        version, base = client.version()["Version"], image.default_base()
        if not image.has_image(client, base):
            state = f"first use pulls {base} (or set {image.BASE_VARIABLE}) and builds the image"
        elif image.has_image(client, name := image.image_name(client, base)):
            state = f"image {name}"
        else:
            state = f"first use builds the image from {base}"
    return f"Docker {version}: no network, read-only root, no capabilities, not root; {state}"
