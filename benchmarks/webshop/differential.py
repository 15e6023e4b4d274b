"""Compares our search, fuzzy matching and nouns with the libraries that WebShop is built on.

    python benchmarks/webshop/differential.py --reference PYTHON --jar anserini-0.14.3-fatjar.jar

See README.md for the two arguments.
"""

import argparse
import dataclasses
import random

from reference import ask

from envharness.envs.webshop import solver
from envharness.envs.webshop.catalog import load_catalog
from envharness.envs.webshop.colours import COLOURS, colour_in
from envharness.envs.webshop.data import find_files
from envharness.envs.webshop.reward import is_similar, meets, type_factor
from envharness.envs.webshop.search import indexed_text


def row(what, different, total):
    print(f"| {what} | {different:,} of {total:,} ({different / total:.3%}) |", flush=True)


def compare_search(catalog, python, jar):
    rng = random.Random(0)
    requests = [goal.request.lower() for goal in catalog.goals]
    kinds = {
        "every instruction": requests,
        "every title": [product.title.lower() for product in catalog.products if product.title],
        "one to four words of an instruction": [
            " ".join(rng.sample(request.split(), rng.randint(1, 4))) for request in requests[:3000]
        ],
    }
    queries = sorted({query for each in kinds.values() for query in each})
    documents = {product.asin: indexed_text(product) for product in catalog.products}
    found = ask(python, "rankings", jar=jar, documents=documents, queries=queries)
    theirs = dict(zip(queries, found, strict=True))
    for kind, each in kinds.items():
        pairs = [([p.asin for p in catalog.search(query)], theirs[query]) for query in each]
        for part, length in (("first page", 10), ("50 results", 50)):
            different = sum(a[:length] != b[:length] for a, b in pairs)
            row(f"Search for {kind}: the {part}, in order", different, len(pairs))


def compare_matching(catalog, python):
    """On each goal's first page of results, and on its own product."""
    attributes, options = set(), set()
    for goal in catalog.goals:
        for product in (goal.product, *catalog.search(goal.request.lower())[:10]):
            asked = goal.product.asked_attributes
            attributes.update((own, each) for own in product.attributes for each in asked)
            values = (value for values in product.options.values() for value in values)
            options.update((value, option) for value in values for option in goal.options)
    attributes, options = sorted(attributes), sorted(options)
    theirs = ask(python, "similarities", pairs=attributes)
    verdicts = zip(attributes, theirs, strict=True)
    row("Attributes matched", sum(is_similar(*p) != (n > 85) for p, n in verdicts), len(theirs))
    reduced = [
        (colour_in(value) or value, next((c for c in COLOURS if c in option), option))
        for value, option in options
    ]
    theirs = ask(python, "similarities", pairs=reduced)
    verdicts = zip(options, theirs, strict=True)
    row("Options matched", sum(meets(*p) != (n > 85) for p, n in verdicts), len(theirs))


def compare_nouns(catalog, python, model):
    titles = [product.title for product in catalog.products]
    tagged = ask(python, "nouns", model=model, titles=titles)
    theirs = {
        product: dataclasses.replace(
            product, nouns=tuple(product.title[a:b].lower() for a, b in spans)
        )
        for product, spans in zip(catalog.products, tagged["spans"], strict=True)
    }
    name = tagged["tagger"]
    row(f"{name}: a title's nouns", sum(a.nouns != b.nouns for a, b in theirs.items()), len(theirs))
    pairs = [
        (product, goal.product)
        for goal in catalog.goals
        for product in catalog.search(goal.request.lower())[:10]
    ]
    different = sum(type_factor(a, b) != type_factor(theirs[a], theirs[b]) for a, b in pairs)
    row(f"{name}: the type's factor, over each goal's first page", different, len(pairs))
    wins = [(product, g.product) for g in catalog.goals for product in solver.winners(catalog, g)]
    lost = sum(type_factor(theirs[a], theirs[b]) < 1 for a, b in wins)
    row(f"{name}: winning products that would not win", lost, len(wins))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", required=True, metavar="PYTHON")
    parser.add_argument("--jar", required=True)
    parser.add_argument("--models", nargs="*", default=["en_core_web_lg", "en_core_web_sm"])
    args = parser.parse_args()
    catalog = load_catalog(find_files(None))
    print("| What | Differs |\n|---|---|")
    compare_search(catalog, args.reference, args.jar)
    compare_matching(catalog, args.reference)
    for model in args.models:
        compare_nouns(catalog, args.reference, model)


if __name__ == "__main__":
    main()
