"""The files that users hand us."""

import json
import logging
import sys

import pytest

import envharness as eh
from envharness.envs.webshop.data import INSTRUCTIONS_FILE, PRODUCT_FILES, find_files
from envharness.envs.webshop.products import read_products

OFFICIAL, LOADED = PRODUCT_FILES


def as_downloaded(product):
    """Without the keys that WebShop's loader adds, and with the price as Amazon wrote it."""
    added = ("options", "option_to_image")
    raw = {key: value for key, value in product.items() if key.islower() and key not in added}
    prices = " - ".join(f"${price:,.2f}" for price in product["pricing"])
    return raw | {"pricing": "" if product["pricing"] == [100.0] else prices}


@pytest.fixture(scope="module")
def loaded(webshop_files):
    return json.loads((webshop_files / LOADED).read_text())


@pytest.fixture
def folder_with(webshop_files, tmp_path):
    def write(products, encoding="utf-8"):
        text = products if isinstance(products, str) else json.dumps(products, ensure_ascii=False)
        (tmp_path / OFFICIAL).write_text(text, encoding)
        (tmp_path / INSTRUCTIONS_FILE).write_bytes((webshop_files / INSTRUCTIONS_FILE).read_bytes())
        return tmp_path

    return write


def test_the_official_layout_gives_what_webshops_loader_gave(loaded, folder_with):
    downloaded = list(map(as_downloaded, loaded))
    skipped = [downloaded[0], downloaded[1] | {"asin": "nan"}]
    products = read_products(find_files(folder_with(downloaded + skipped, "utf-16")))
    assert len(products) == len(loaded)
    for ours, theirs in zip(products, loaded, strict=True):
        assert ours.price_tag == theirs["Price"]
        assert list(ours.features) == theirs["BulletPoints"]
        assert list(ours.attributes) == theirs["Attributes"]
        assert [(name, list(v)) for name, v in ours.options.items()] == [*theirs["options"].items()]


def test_other_goals_than_the_usual_bring_a_warning(loaded, folder_with, caplog):
    with caplog.at_level(logging.WARNING):
        eh.make("webshop", split="all", data=folder_with(loaded[:20]))
    assert "usual 6,910 goals" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda product: "<!DOCTYPE html><title>Virus scan warning</title>", "is a web page"),
        (lambda product: json.dumps([product])[:200], "not valid JSON"),
        (lambda product: "[" * 100_000, "not valid JSON"),
        (lambda product: {"a": product}, "not a list of WebShop's products"),
        (lambda product: [], "there is no goal"),
        (lambda product: [product | {"pricing": "12,99"}], r"\[0\]\['pricing'\].*not a price"),
        (lambda product: [product | {"name": "My own mug"}], "not one of WebShop's 1,000"),
        (lambda product: [product | {"asin": "B000000000"}], "no entry for the product"),
    ],
)
def test_a_bad_file_gets_its_cause(loaded, folder_with, change, message):
    with pytest.raises(eh.InputError, match=message):
        eh.make("webshop", data=folder_with(change(loaded[0])))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "drive.google.com"),
        ([INSTRUCTIONS_FILE], f"but no {OFFICIAL}"),
        ([INSTRUCTIONS_FILE, f"{LOADED}.xz"], "still packed"),
        (["items_shuffle.json", "items_ins_v2.json"], "full set"),
    ],
)
def test_the_data_command_says_what_is_missing(tmp_path, names, message):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(eh.InputError, match=message):
        eh.download_data("webshop", folder=tmp_path)


def test_the_data_command_accepts_files_that_are_there(webshop_data):
    assert eh.download_data("webshop").folder == str(webshop_data.resolve())


def test_the_extra_is_asked_for_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "bm25s", None)
    with pytest.raises(eh.InputError, match=r'pip install "\.\[webshop\]"'):
        eh.make("webshop")
