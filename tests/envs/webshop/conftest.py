import lzma

import pytest

import envharness as eh


@pytest.fixture(scope="session")
def webshop_files(test_data, tmp_path_factory):
    pytest.importorskip("bm25s", reason="the webshop extra is not installed")
    folder = tmp_path_factory.mktemp("webshop")
    for packed in (test_data / "webshop").glob("*.xz"):
        (folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return folder


@pytest.fixture
def webshop_data(webshop_files, monkeypatch):
    """Points $WEBSHOP_DATA at the files."""
    monkeypatch.setenv("WEBSHOP_DATA", str(webshop_files))
    return webshop_files


@pytest.fixture
def env(webshop_data):
    return eh.make("webshop", split="all")
