"""Finding WebShop's two files on disk."""

import os
from pathlib import Path
from typing import NamedTuple

from envharness.core.errors import InputError
from envharness.envs.data_folders import data_folder

VARIABLE = "WEBSHOP_DATA"
INSTRUCTIONS_FILE = "items_ins_v2_1000.json"
PRODUCT_FILES = ("items_shuffle_1000.json", "products_1000.json")
"""The official file, and the same products as WebShop's own loader leaves them."""
_DRIVE = "https://drive.google.com/uc?id="
HOW_TO_GET = (
    "WebShop's authors keep its two files on Google Drive. Save them in one folder, with a browser "
    f"or with gdown: {PRODUCT_FILES[0]} from {_DRIVE}1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib and "
    f"{INSTRUCTIONS_FILE} from {_DRIVE}1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu (WebShop's own "
    "`setup.sh -d small` puts them in its folder `data`)."
)


class DataFiles(NamedTuple):
    products: Path
    instructions: Path


def find_files(data: str | Path | None) -> DataFiles:
    """In `data`, or else in $WEBSHOP_DATA."""
    if not isinstance(data, str | Path | None):
        raise InputError(f"WebShop's data must be the path of a folder, not {data!r}.")
    if named := data or os.environ.get(VARIABLE):
        _refuse_near_misses(Path(named).expanduser())
    folder = data_folder(data, VARIABLE, INSTRUCTIONS_FILE, HOW_TO_GET)
    for name in PRODUCT_FILES:
        if (folder / name).is_file():
            return DataFiles(folder / name, folder / INSTRUCTIONS_FILE)
    raise InputError(f"{folder} has {INSTRUCTIONS_FILE}, but no {PRODUCT_FILES[0]}. {HOW_TO_GET}")


def _refuse_near_misses(folder: Path) -> None:
    """Where the files are there in another form, "download them" would be the wrong advice."""
    for names in ((INSTRUCTIONS_FILE,), PRODUCT_FILES):
        if any(os.path.isfile(folder / name) for name in names):  # noqa: PTH113 (never raises)
            continue
        for packed in (folder / f"{name}.{kind}" for name in names for kind in ("xz", "gz", "zip")):
            if os.path.isfile(packed):  # noqa: PTH113
                raise InputError(f"{packed} is still packed. Unpack it in that folder.")
        if os.path.isfile(folder / "items_shuffle.json"):  # noqa: PTH113
            raise InputError(
                f"{folder} holds WebShop's full set of products, but this env plays the "
                f"1,000-product setting. {HOW_TO_GET}"
            )
