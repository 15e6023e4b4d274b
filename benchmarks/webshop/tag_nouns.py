"""Writes envharness/envs/webshop/nouns.json: where spaCy finds the nouns of each title.

    python benchmarks/webshop/tag_nouns.py --reference PYTHON

PYTHON is an interpreter with WebShop's own packages. See README.md.
"""

import argparse
import json

from reference import ask

from envharness.envs.webshop.data import find_files
from envharness.envs.webshop.nouns import TABLE, TABLE_VERSION, title_key


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", required=True, metavar="PYTHON")
    python = parser.parse_args().reference
    products = json.loads(find_files(None).products.read_bytes())
    titles = sorted({product["name"] for product in products}, key=title_key)
    tagged = ask(python, "nouns", model="en_core_web_lg", titles=titles)
    nouns = {
        title_key(title): " ".join(f"{start}-{end}" for start, end in spans)
        for title, spans in zip(titles, tagged["spans"], strict=True)
    }
    table = {"version": TABLE_VERSION, "tagger": tagged["tagger"], "nouns": nouns}
    TABLE.write_text(json.dumps(table, indent=0) + "\n", encoding="utf-8")
    print(f"Tagged {len(nouns)} titles with {tagged['tagger']}.")


if __name__ == "__main__":
    main()
