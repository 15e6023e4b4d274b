"""NLTK's data for the word games. Left to themselves, they would download it when imported."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from envharness.core.errors import InputError

_PLACES = {"words": "corpora", "averaged_perceptron_tagger_eng": "taggers"}


def require_data(game: str, packages: Iterable[str]) -> None:
    if missing := [package for package in packages if not _is_installed(package)]:
        raise InputError(
            f"{game} needs NLTK's {' and '.join(map(repr, missing))}. Run `envrigger data "
            "textarena`, or set NLTK_DATA to a folder that has the data."
        )


def _is_installed(package: str) -> bool:
    import nltk

    try:
        nltk.data.find(f"{_PLACES[package]}/{package}/")
    except LookupError:
        return False
    return True


def download_data(
    folder: Path | None, url: str | None, progress: Callable[[int, int | None], None] | None
) -> Path:
    """`url` is that of an NLTK index."""
    from nltk.downloader import Downloader, ErrorMessage

    downloader = Downloader(server_index_url=url)
    target = folder.expanduser() if folder else Path(downloader.default_download_dir())
    done = 0
    for package in _PLACES:
        for message in downloader.incr_download(package, str(target)):
            if isinstance(message, ErrorMessage):
                raise InputError(f"Cannot download NLTK's data: {message.message}")
        done += downloader.info(package).size
        if progress:
            progress(done, sum(downloader.info(each).size for each in _PLACES))
    return target


@functools.cache
def offline_nltk() -> Any:
    """What the games use of NLTK. It downloads nothing, and reads and tags each word only once."""
    import nltk
    from nltk.corpus import words

    @functools.cache
    def tagged(word: str) -> Any:
        return nltk.pos_tag([word])[0]

    return SimpleNamespace(
        download=lambda *args, **kwargs: True,
        pos_tag=lambda alone: [tagged(*alone)],
        words=SimpleNamespace(words=functools.cache(lambda *file: words.words(*file))),
    )
