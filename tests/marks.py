"""Which tests are `integration` or `slow`, and the `--quick` option that leaves both kinds out.

A test is `integration` if it needs more than the package and its `test` extra: Docker, a browser,
a model, another extra, or the test data. That follows from its fixtures or its file, as listed
here. A test is `slow` if it takes more than about a second, and its author marks it so.
"""

import sys

import pytest

INTEGRATION_FIXTURES = {
    "browser",
    "drill_model",
    "driver_for",
    "in_venv",
    "libreoffice",
    "local_model",
    "needs_official",
    "private_docker",
    "swebench_extra",
    "test_data",
    "with_weights",
}
"""Each provides a real part, or skips the test where that is absent."""

EXTRA_MODULES = (
    "agents",
    "alfworld",
    "bfcl_eval",
    "bm25s",
    "datasets",
    "matplotlib",
    "mcp",
    "onnxruntime",
    "openenv",
    "openpyxl",
    "peft",
    "playwright",
    "ray",
    "swebench",
    "textarena",
    "textworld",
    "torch",
    "transformers",
    "trl",
)
"""`--quick` hides these, so that it runs here as it does in a fresh clone."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow and integration tests")


def pytest_configure(config):
    if config.option.quick:
        sys.modules.update(dict.fromkeys(EXTRA_MODULES))


def pytest_ignore_collect(collection_path, config):
    """Such a file imports an extra, so `--quick` must leave it out before it is imported."""
    if config.option.quick and is_integration_file(collection_path):
        return True
    return None


def is_integration_file(path):
    lines = path.read_text(encoding="utf-8").splitlines() if path.match("test_*.py") else []
    return "pytestmark = pytest.mark.integration" in lines


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _needs_a_real_part(item):
            item.add_marker(pytest.mark.integration)
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)


def _needs_a_real_part(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    in_docker = parameters.get("sandbox") == "docker"
    return in_docker or not INTEGRATION_FIXTURES.isdisjoint(item.fixturenames)


def _is_quick(item):
    return not (item.get_closest_marker("slow") or item.get_closest_marker("integration"))
