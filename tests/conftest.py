"""Shared fixtures. Tests on real data or services skip where those are absent, except in CI."""

import os
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

ROOT = Path(__file__).parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "envharness-tests"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


def _fail_a_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def test_data():
    folder = Path(os.environ.get("ENVHARNESS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no test data: set ENVHARNESS_TEST_DATA (see docs/development.md)")
    return folder.resolve()


def _unpacked(archive):
    folder = CACHE / f"{archive.name.split('.')[0]}-{archive.stat().st_size}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tarfile.open(archive) as tar:
                tar.extractall(f"{folder}.partial", filter="data")
            Path(f"{folder}.partial").rename(folder)
    return folder


@pytest.fixture(scope="session")
def alfworld_games(test_data):
    """All three splits, in the `move` grammar."""
    return _unpacked(test_data / "alfworld" / "games.tar.xz")


@pytest.fixture(scope="session")
def alfworld_put_games(test_data):
    """The unseen split, in the `put` grammar."""
    return _unpacked(test_data / "alfworld" / "games_put_grammar_unseen.tar.xz")


@pytest.fixture
def alfworld_data(alfworld_games, monkeypatch):
    """Points $ALFWORLD_DATA at the games."""
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_games))
    return alfworld_games
