import shutil
import sys

import pytest

import envharness as eh
from envharness.envs.browser.process import PYTHON_VARIABLE, package_folder
from tests.conftest import CACHE


@pytest.fixture(scope="module")
def driver_for():
    """Points the envs at a Python that has a benchmark: that of .ci/browser.sh, or this one."""

    def choose(benchmark):
        if not any(map(shutil.which, ["chromium-headless-shell", "chromium", "chromium-browser"])):
            pytest.skip("Chromium is not on the PATH")
        own = CACHE / "browser/bin/python"
        python = str(own) if own.exists() else sys.executable
        patch.setenv(PYTHON_VARIABLE, python)
        try:
            return package_folder(python, benchmark)
        except eh.InputError:
            pytest.skip(f"no {benchmark} extra: run .ci/browser.sh")

    with pytest.MonkeyPatch.context() as patch:
        yield choose
