"""Builds images for three sympy instances with no image registry: a release stands in for each.

    python benchmarks/swebench/build_images.py BASE_IMAGE

BASE_IMAGE is a Debian with python3, of the same release as this machine, whose git is copied in.
The images are named `envharness-swebench:{instance_id}`.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from envharness.sandbox.daemon import docker_client
from envharness.sandbox.image import has_image

RELEASES = {
    "sympy__sympy-20154": "1.6.2",
    "sympy__sympy-21847": "1.8",
    "sympy__sympy-24066": "1.11.1",
}
DOCKERFILE = "FROM {base}\nCOPY root /\n"
RUNNER = """\
#!/usr/bin/env python
# A wheel lacks the repository's bin/test. This calls the same test runner.
import sys

sys.path.insert(0, "/testbed")
import sympy

paths = [word for word in sys.argv[1:] if not word.startswith("-")]
sys.exit(not sympy.test(*paths, verbose="--verbose" in sys.argv, colors=False, subprocess=False))
"""


def unpack(requirement: str, package: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--dest", downloads, requirement], check=True)
        with zipfile.ZipFile(next(Path(downloads).iterdir())) as wheel:
            wheel.extractall(folder, [n for n in wheel.namelist() if n.startswith(f"{package}/")])


def add_tools(root: Path) -> None:
    unpack("mpmath==1.3.0", "mpmath", root / "usr/lib/python3/dist-packages")
    (programs := root / "usr/local/bin").mkdir(parents=True)
    shutil.copy("/usr/bin/git", programs)
    (programs / "python").symlink_to("/usr/bin/python3")


def add_repository(testbed: Path, release: str) -> None:
    shutil.rmtree(testbed, ignore_errors=True)
    unpack(f"sympy=={release}", "sympy", testbed)
    (testbed / ".gitignore").write_text("__pycache__/\n")
    (testbed / "bin").mkdir()
    (testbed / "bin/test").write_text(RUNNER)
    (testbed / "bin/test").chmod(0o755)
    # Compiling what sympy imports now saves seconds in every container.
    warm = "import sympy.physics.units, sympy.testing.runtests, sympy.testing.pytest"
    cached = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    cached["PYTHONPATH"] = str(testbed.parent / "usr/lib/python3/dist-packages")
    subprocess.run([sys.executable, "-SWignore", "-c", warm], cwd=testbed, env=cached, check=False)
    git = ["git", "-c", "user.name=image", "-c", "user.email=", "-c", "core.compression=0"]
    for command in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", f"sympy {release}"]):
        subprocess.run([*git, *command], cwd=testbed, check=True)


def context(root: Path, base: str) -> io.BytesIO:
    (dockerfile := root.parent / "Dockerfile").write_text(DOCKERFILE.format(base=base))
    with tarfile.open(
        fileobj=(archive := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT
    ) as tar:
        tar.add(dockerfile, "Dockerfile")
        tar.add(root, "root")
    archive.seek(0)
    return archive


def main(base: str) -> None:
    with docker_client() as client, tempfile.TemporaryDirectory() as scratch:
        if not has_image(client, base):
            sys.exit(f"Docker has no image {base}. `start_docker` in .ci/docker.sh makes one.")
        add_tools(root := Path(scratch, "root"))
        for instance, release in RELEASES.items():
            add_repository(root / "testbed", release)
            tag = f"envharness-swebench:{instance}"
            client.images.build(fileobj=context(root, base), custom_context=True, tag=tag, rm=True)
            print(tag)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
