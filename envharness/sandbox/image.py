"""The Docker sandbox's image. It is named for its contents, and built when it is first needed."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import io
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import docker
from docker.errors import APIError, BuildError, ImageNotFound
from filelock import FileLock

from envharness.core.errors import SandboxError
from envharness.core.files import cache_folder
from envharness.sandbox import runtime
from envharness.sandbox.channel import printable
from envharness.sandbox.daemon import LABEL, Attached, definition_folder

BASE_VARIABLE = "ENVHARNESS_SANDBOX_BASE"
_GUEST_SIDE = (
    "__init__.py*",
    "core/**/*.py",
    "layers/*.py",
    "sandbox/*.py",
    "workspace/__init__.py",
    "workspace/verbs.py",
)
"""No env, and so no verifier, is in the image."""
_LINUX_ONLY = ("py-landlock>=0.1.1,<0.2", "pyseccomp>=0.1.2")
_PROBE = (
    "import platform, sys, sysconfig; print('%d.%d' % sys.version_info[:2], platform.machine(),"
    "platform.libc_ver()[0] or 'musl', sysconfig.get_config_var('EXT_SUFFIX'))"
)
_HOW_TO_CHOOSE = f"Set {BASE_VARIABLE} to an image that has python3, version 3.11 or later."


def default_base() -> str:
    return os.environ.get(BASE_VARIABLE) or "python:{}.{}-slim".format(*sys.version_info)


def has_image(client: docker.DockerClient, name: str) -> bool:
    try:
        client.images.get(name)
    except ImageNotFound:
        return False
    return True


def image_name(client: docker.DockerClient, base: str) -> str:
    """`base` must be present."""
    digest = hashlib.sha256(f"{client.images.get(base).id} {_pins()}".encode())
    for name, path in _own_files().items():
        digest.update(name.encode() + path.read_bytes())
    return f"envharness-sandbox:{digest.hexdigest()[:16]}"


def ensure_image(client: docker.DockerClient, base: str | None = None) -> str:
    base = base or default_base()
    try:
        if not has_image(client, base):
            logging.getLogger(__name__).warning("Pulling %s for the Docker sandbox.", base)
            client.images.pull(base)
    except APIError as error:
        raise SandboxError(
            f"Cannot get the base image {base!r}: {printable(str(error.explanation))}. "
            + _HOW_TO_CHOOSE
        ) from error
    name = image_name(client, base)
    if not has_image(client, name):
        with FileLock(cache_folder() / "sandbox-image.lock"):  # Workers all start at once.
            if not has_image(client, name):
                logging.getLogger(__name__).warning("Building %s, once, from %s.", name, base)
                _build(client, base, name)
    return name


def _build(client: docker.DockerClient, base: str, name: str) -> None:
    context = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as downloads,
        tarfile.open(fileobj=context, mode="w", dereference=True) as tar,
    ):
        packages = {f"packages/{p.name}": p for p in _packages(client, base, Path(downloads))}
        for inside, path in (_own_files() | packages).items():
            tar.add(path, inside, filter=_readable_by_all)
    context.seek(0)
    try:
        client.images.build(
            fileobj=context,
            custom_context=True,
            tag=name,
            buildargs={"BASE": base},
            labels={LABEL: "image"},
            rm=True,
            forcerm=True,
        )
    except BuildError as error:
        log = "".join(str(entry.get("stream", "")) for entry in error.build_log)
        raise SandboxError(
            f"Cannot build the sandbox image from {base!r}: {printable(log[-600:] or error.msg)}"
        ) from error


def _own_files() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    files = {"Dockerfile": definition_folder() / "Dockerfile"}
    for pattern in _GUEST_SIDE:
        for path in sorted(package.glob(pattern)):
            files[f"packages/envharness/{path.relative_to(package).as_posix()}"] = path
    return files


def _pins() -> list[str]:
    return [f"{name}=={importlib.metadata.version(name)}" for name in runtime.PACKAGES]


def _packages(client: docker.DockerClient, base: str, downloads: Path) -> list[Path]:
    """This installation's own copies if the base's Python can load them, else the same versions."""
    version, machine, libc, extension_suffix = _probe(client, base)
    installed = [runtime.location(name) for name in runtime.PACKAGES + runtime.CONFINING_PACKAGES]
    if extension_suffix == sysconfig.get_config_var("EXT_SUFFIX") and all(installed):
        return list(filter(None, installed))
    if importlib.util.find_spec("pip"):
        tag = "manylinux2014" if libc == "glibc" else "musllinux_1_1"
        command = [sys.executable, "-m", "pip", "install", f"--platform={tag}_{machine}"]
    elif uv := shutil.which("uv"):
        tag = "manylinux2014" if libc == "glibc" else "unknown-linux-musl"
        command = [uv, "pip", "install", "-p", sys.executable, f"--python-platform={machine}-{tag}"]
    else:
        raise SandboxError(
            f"Building the sandbox image from {base!r} needs pip or uv: install one."
        )
    command += [f"--python-version={version}", f"--target={downloads}", "--only-binary=:all:"]
    done = subprocess.run([*command, "--no-deps", *_pins(), *_LINUX_ONLY], capture_output=True)
    if done.returncode:
        cause = printable(done.stderr.decode(errors="replace")[-400:])
        raise SandboxError(f"Cannot download the sandbox image's packages: {cause}")
    return list(downloads.iterdir())


def _probe(client: docker.DockerClient, base: str) -> list[str]:
    try:
        container = Attached(client, base, ["python3", "-c", _PROBE])
    except APIError as error:
        cause = printable(str(error.explanation))
        raise SandboxError(f"Cannot run python3 in {base!r}: {cause}. {_HOW_TO_CHOOSE}") from error
    with contextlib.closing(container):
        said = b"".join(chunk for _, chunk in container.output()).decode(errors="replace")
    found = re.search(r"^(3\.(\d+)) (\w+) (\w+) (\S+)$", said, re.MULTILINE)
    if not found or int(found[2]) < 11:
        raise SandboxError(f"The Python in {base!r} is unfit: {printable(said)}. {_HOW_TO_CHOOSE}")
    return list(found.group(1, 3, 4, 5))


def _readable_by_all(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = 0
    entry.mode = 0o755
    return None if entry.name.endswith("__pycache__") else entry
