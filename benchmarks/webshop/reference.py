"""Asks the libraries that WebShop is built on: spaCy, thefuzz and Lucene.

Their versions do not install beside ours, so `ask` runs this file in another interpreter.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

NOUN_TAGS = ("NOUN", "PROPN")


def ask(python, question, **arguments):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "message.json")
        path.write_text(json.dumps(arguments))
        subprocess.run([python, __file__, question, path], check=True)
        return json.loads(path.read_text())


def nouns(model, titles):
    import spacy

    tagger = spacy.load(model)
    spans = [
        [(word.idx, word.idx + len(word)) for word in tagger(title) if word.pos_ in NOUN_TAGS]
        for title in titles
    ]
    name = f"{model} {tagger.meta['version']} on spaCy {spacy.__version__}"
    return {"tagger": name, "spans": spans}


def similarities(pairs):
    """A list stands for a tuple, which is what WebShop passes for a goal's option."""
    from thefuzz import fuzz

    return [fuzz.token_set_ratio(a, b if isinstance(b, str) else tuple(b)) for a, b in pairs]


def rankings(jar, documents, queries):
    """Indexes and searches with the Anserini classes that Pyserini calls."""
    os.environ["CLASSPATH"] = jar
    from jnius import autoclass

    with tempfile.TemporaryDirectory() as folder:
        source, index = Path(folder, "documents"), f"{folder}/index"
        source.mkdir()
        rows = (json.dumps({"id": key, "contents": text}) for key, text in documents.items())
        (source / "documents.jsonl").write_text("\n".join(rows))
        indexer = ["java", "-cp", jar, "io.anserini.index.IndexCollection", "-threads", "1"]
        indexer += ["-collection", "JsonCollection", "-generator", "DefaultLuceneDocumentGenerator"]
        indexer += ["-input", source, "-index", index]
        subprocess.run(indexer, check=True, stdout=subprocess.DEVNULL)
        searcher = autoclass("io.anserini.search.SimpleSearcher")(index)
        return [[hit.docid for hit in searcher.search(query, 50)] for query in queries]


if __name__ == "__main__":
    answer = {"nouns": nouns, "similarities": similarities, "rankings": rankings}[sys.argv[1]]
    message = Path(sys.argv[2])
    message.write_text(json.dumps(answer(**json.loads(message.read_text()))))
