"""Has LibreOffice open a workbook, work out its formulas, and save it with their values."""

import atexit
import contextlib
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from envharness.core.errors import EnvHarnessError, InputError
from envharness.sandbox import runtime
from envharness.sandbox.levels import OPT_IN, kernel_problem

SECONDS = 300.0
_WORKBOOKS_PER_PROCESS = 200
_ON_MACOS = "/Applications/LibreOffice.app/Contents/MacOS/soffice"
_KIT_LIBRARIES = ("libmergedlo.so", "libsofficeapp.so")
_KIT_PROCESS = "envharness.envs.spreadsheetbench.kit_process"
_NEEDS_CALC = "Check that LibreOffice Calc is installed (on Debian: apt install libreoffice-calc)."


class LibreOfficeError(EnvHarnessError):
    """The verifier could not run, so the episode is neither won nor lost."""

    source = "env"


def find_program() -> Path:
    found = shutil.which("soffice") or shutil.which("libreoffice") or shutil.which(_ON_MACOS)
    if not found:
        raise InputError(
            "Spreadsheets are graded with LibreOffice, and `soffice` is not on PATH. Install it: "
            "`apt install libreoffice-calc`, or `brew install --cask libreoffice`."
        )
    return Path(found).resolve()


def recalculated(workbook: bytes) -> bytes | None:
    """None if LibreOffice ran, and cannot read `workbook`."""
    program = find_program()
    libraries = (program.with_name(name) for name in _KIT_LIBRARIES)
    library = next((path for path in libraries if path.is_file()), None)
    if library is None or kernel_problem() or os.environ.get(OPT_IN) == "1":
        return recalculated_cold(program, workbook)
    return _warm.recalculated(library, workbook)


def recalculated_cold(program: Path, workbook: bytes) -> bytes | None:
    """With a new `soffice`, as the benchmark's authors do. For systems with no kit to confine."""
    with tempfile.TemporaryDirectory(prefix="envharness-soffice-") as name:
        folder = Path(name)
        (folder / "in.xlsx").write_bytes(workbook)
        profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
        convert = ["--headless", "--convert-to", "xlsx", "--outdir", "out", "in.xlsx"]
        try:
            subprocess.run(
                [str(program), profile, *convert],
                cwd=folder,
                capture_output=True,
                timeout=SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise LibreOfficeError(f"LibreOffice did not finish: {error} {_NEEDS_CALC}") from None
        saved = folder / "out" / "in.xlsx"
        return saved.read_bytes() if saved.exists() else None


class _WarmOffice:
    """One for all of a process's envs. It holds one workbook at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._folder, self._served = Path(), 0

    def recalculated(self, library: Path, workbook: bytes) -> bytes | None:
        with self._lock:
            if self._served >= _WORKBOOKS_PER_PROCESS or (self._process and self._process.poll()):
                self.stop()
            try:
                return self._ask(self._process or self._start(library), workbook)
            except BaseException:
                self.stop()  # Its late reply would be taken for the next workbook's.
                raise

    def _start(self, library: Path) -> "subprocess.Popen[bytes]":
        self._folder, self._served = Path(tempfile.mkdtemp(prefix="envharness-soffice-")), 0
        variables = dict.fromkeys(("HOME", "TMPDIR"), str(self._folder))
        variables |= {"LANG": "C.UTF-8", "PYTHONPATH": os.pathsep.join(runtime.import_roots())}
        # The machine's own cache of extensions is out of reach, and LibreOffice would abort.
        variables["UNO_SHARED_PACKAGES_CACHE"] = (self._folder / "extensions").as_uri()
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", _KIT_PROCESS, str(library)],
                cwd=self._folder,
                env=variables | runtime.startup_variables(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        return self._process

    def _ask(self, process: "subprocess.Popen[bytes]", workbook: bytes) -> bytes | None:
        assert process.stdin and process.stdout
        source, target = self._folder / "in.xlsx", self._folder / "out.xlsx"
        source.write_bytes(workbook)
        self._served += 1
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(b"\n")
        if not select.select([process.stdout], [], [], SECONDS)[0]:
            raise LibreOfficeError(f"LibreOffice did not finish a workbook in {SECONDS:g} s.")
        reply = process.stdout.readline().strip()
        if reply not in (b"saved", b"unreadable"):
            said = (self._folder / "log").read_bytes()[-300:].decode(errors="replace").strip()
            raise LibreOfficeError(
                f"LibreOffice stopped, or could not save: {said!r}. {_NEEDS_CALC} If it works by "
                f"itself, {OPT_IN}=1 runs it unconfined."
            )
        saved = target.read_bytes() if reply == b"saved" else None
        # The next workbook may be an agent's, with a formula that names these files.
        source.unlink()
        target.unlink(missing_ok=True)
        return saved

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()
            shutil.rmtree(self._folder, ignore_errors=True)


_warm = _WarmOffice()
atexit.register(_warm.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _WarmOffice.__init__(_warm))
