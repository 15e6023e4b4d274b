import json

import pytest

from envharness.dumps.reading import Dump


@pytest.fixture(scope="session")
def dumps(test_data):
    return test_data / "dumps"


@pytest.fixture
def write(tmp_path):
    """Writes bytes, text, a list as JSON Lines, or a dict as JSON, and returns the path."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=2)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """The episodes in some content, none of which may be skipped."""

    def read(content, name="dump.jsonl", **options):
        dump = Dump([write(name, content)], **options)
        episodes = list(dump)
        assert dump.skipped == []
        return episodes

    return read


@pytest.fixture(scope="session")
def played():
    def played(episode):
        return [(turn.action.text, turn.observation.text, turn.refused) for turn in episode.turns]

    return played
