import pytest

from tests.training.support import drilled

pytest.importorskip("trl", reason="the train extra is not installed")


@pytest.fixture(scope="session")
def drill_model():
    return drilled()
