"""Reads the products and their instructions, by the rules of WebShop's loader."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator

from envharness.core.errors import InputError
from envharness.core.files import read_text
from envharness.envs.webshop.data import DataFiles
from envharness.envs.webshop.nouns import nouns_of

_MAX_BYTES = 100_000_000
_USUAL_PRICE = 100.0
"""What WebShop charges for a product whose page had no price."""
_ASIN_LENGTH = 10
T = TypeVar("T")


@dataclass(frozen=True)
class Product:
    asin: str
    """Amazon's code for it, which is also what one clicks."""
    title: str
    description: str
    features: tuple[str, ...]
    prices: tuple[float, ...]
    """One price, or the two ends of a range."""
    options: dict[str, tuple[str, ...]]

    # No page shows the rest. The reward and the goals use it.
    category: str
    query: str
    """The search on Amazon that found it."""
    category_path: frozenset[str]
    nouns: tuple[str, ...]
    attributes: tuple[str, ...]
    instruction: str | None
    asked_attributes: tuple[str, ...]
    """Those that `instruction` asks for."""

    def __hash__(self) -> int:
        return hash(self.asin)

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    def group_of(self, value: str) -> str | None:
        """The option that a click on `value` sets. Of two that offer it, the later one wins."""
        return next((name for name in reversed(self.options) if value in self.options[name]), None)


class _OptionValue(BaseModel):
    value: str


class _Listing(BaseModel):
    asin: str
    name: str
    full_description: str
    small_description: list[str] | str
    pricing: list[Annotated[float, Field(ge=0, allow_inf_nan=False)]]
    customization_options: dict[str, list[_OptionValue] | None]
    category: str
    query: str
    product_category: str

    @field_validator("pricing", mode="before")
    @classmethod
    def _read_prices(cls, pricing: Any) -> Any:
        """The official file has text such as "$1,299.00 - $1,499.00"."""
        if not isinstance(pricing, str) or not pricing:
            return pricing or []
        if "$" not in pricing:
            raise ValueError(f'{pricing!r:.40} is not a price such as "$12.99"')
        return [re.sub(r"[^\d.]", "", price) for price in pricing.split("$")[1:3]]

    @field_validator("customization_options", mode="before")
    @classmethod
    def _no_options(cls, options: Any) -> Any:
        return options or {}


class _Annotation(BaseModel):
    attributes: list[str] = []
    instruction: str | None = None
    instruction_attributes: list[str] | None = None


def read_products(files: DataFiles) -> list[Product]:
    listings = _read(files.products, list[_Listing], "a list of WebShop's products")
    annotations = _read(files.instructions, dict[str, _Annotation], "WebShop's instructions")
    products: dict[str, Product] = {}
    for listing in listings:
        asin = listing.asin
        if asin == "nan" or len(asin) > _ASIN_LENGTH or asin in products:
            continue
        if asin not in annotations:
            raise InputError(
                f"{files.instructions} has no entry for the product {asin} of "
                f"{files.products.name}. Both files must be of the 1,000-product setting."
            )
        if (nouns := nouns_of(listing.name)) is None:
            raise InputError(
                f"{files.products}: the title of {asin}, {listing.name!r:.80}, is not one of "
                "WebShop's 1,000. The reward needs a title's nouns, and knows only theirs. Use the "
                "official file, unchanged."
            )
        products[asin] = _product(listing, annotations[asin], nouns)
    if not any(product.instruction for product in products.values()):
        raise InputError(f"No product of {files.products} has an instruction, so there is no goal.")
    return list(products.values())


def _product(listing: _Listing, annotation: _Annotation, nouns: tuple[str, ...]) -> Product:
    features = listing.small_description
    return Product(
        asin=listing.asin,
        title=listing.name,
        description=listing.full_description,
        features=(features,) if isinstance(features, str) else tuple(features),
        prices=tuple(listing.pricing[:2]) or (_USUAL_PRICE,),
        options={
            name.lower(): tuple(each.value.strip().replace("/", " | ").lower() for each in values)
            for name, values in listing.customization_options.items()
            if values is not None
        },
        category=listing.category,
        query=listing.query.lower().strip(),
        category_path=frozenset(map(str.strip, listing.product_category.split("\u203a"))),
        nouns=nouns,
        attributes=tuple(annotation.attributes),
        instruction=annotation.instruction,
        asked_attributes=tuple(annotation.instruction_attributes or ()),
    )


def _read(path: Path, shape: type[T], what: str) -> T:
    text = read_text(path, _MAX_BYTES)
    if text.lstrip().startswith("<"):
        raise InputError(
            f"{path} is a web page, and not {what}. Google Drive may have sent its warning in "
            "place of the file. Download it again with a browser."
        )
    try:
        return TypeAdapter(shape).validate_python(json.loads(text))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{key!r}]" for key in problem["loc"]) or "the top"
        raise InputError(f"{path} is not {what}. At {place}: {problem['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download it again.") from None
