import pytest

import envharness as eh
from envharness.envs.bfcl.package import INSTALL


@pytest.fixture
def env():
    pytest.importorskip("bfcl_eval", reason=f"BFCL is not installed: {INSTALL}")
    return eh.make("bfcl", split="all")
