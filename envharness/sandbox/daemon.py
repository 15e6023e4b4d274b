"""Talks to the Docker daemon, and starts containers under our security profile."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException
from docker.utils.socket import SocketError, frames_iter

from envharness.core.errors import SandboxError
from envharness.sandbox.channel import printable

LABEL = "envharness.sandbox"
"""On our images, and on our containers, where its value is the owner's pid."""
STDOUT = 1
_ABANDONED_SECONDS = 120


def definition_folder() -> Path:
    """The Dockerfile and the profile: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    shipped = package / "_sandbox"
    return shipped if shipped.is_dir() else package.parent / "sandbox"


@contextlib.contextmanager
def docker_client(timeout: int = 120) -> Iterator[docker.DockerClient]:
    """A client, whose every failure becomes a `SandboxError`."""
    try:
        client = docker.from_env(timeout=timeout)
    except (DockerException, OSError) as error:
        where = os.environ.get("DOCKER_HOST", "its default address")
        denied = " Your user may not open its socket." if "Permission" in str(error) else ""
        raise SandboxError(
            f"Docker does not answer at {where}.{denied} Install and start it, or set DOCKER_HOST."
        ) from error
    try:
        yield client
    except (DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise SandboxError(f"Docker failed: {printable(str(cause))}") from error
    finally:
        client.close()


class Attached:
    """A running container's standard streams.

    The daemon closes its input when this connection ends, however the host dies. Our programs
    then exit, and the daemon removes the container.
    """

    def __init__(
        self,
        client: docker.DockerClient,
        image: str,
        command: list[str],
        user: str | None = None,
        **host_config: Any,
    ) -> None:
        profile = json.loads((definition_folder() / "profile.json").read_text(encoding="utf-8"))
        self._api = api = client.api
        _remove_abandoned(api)
        self.id = api.create_container(
            image,
            entrypoint=command,
            user=user or profile["user"],
            working_dir="/",
            stdin_open=True,
            labels={LABEL: str(os.getpid())},
            healthcheck={"test": ["NONE"]},
            host_config=api.create_host_config(**profile["host_config"] | host_config),
            use_config_proxy=False,  # A proxy's address may hold a password.
        )["Id"]
        try:
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            self._stream: Any = api.attach_socket(self.id, params=streams)
            self._socket = getattr(self._stream, "_sock", self._stream)
            self._socket.settimeout(None)
            api.start(self.id)
        except BaseException:
            _remove(api, self.id)
            raise

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Chunks, each with its stream's number, until the container or the connection ends."""
        with contextlib.suppress(OSError, ValueError, SocketError):
            yield from frames_iter(self._stream, tty=False)  # type: ignore[no-untyped-call]

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close(self) -> None:
        """Returns once the container is gone."""
        _remove(self._api, self.id)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError, ValueError):
            self._stream._response.close()
        self._socket.close()
        self._api.close()

    def disown(self) -> None:
        """In a forked process, whose copy of the connection would keep the container alive."""
        with contextlib.suppress(OSError):
            os.close(self._socket.detach())


def _remove(api: docker.APIClient, container: str) -> None:
    with contextlib.suppress(DockerException, OSError):
        try:
            api.remove_container(container, v=True, force=True)
        except docker.errors.APIError:  # The daemon is removing it already, or has done.
            api.wait(container, timeout=30, condition="removed")


def _remove_abandoned(api: docker.APIClient) -> None:
    """A host killed between creating a container and starting it leaves one that never ran."""
    for container in api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        ours = container["Labels"][LABEL].isdigit()
        if ours and time.time() - container["Created"] > _ABANDONED_SECONDS:
            _remove(api, container["Id"])
