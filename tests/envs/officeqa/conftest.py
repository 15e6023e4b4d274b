"""A small corpus that we wrote in OfficeQA's layout. None of it is OfficeQA's."""

import json

import pytest

QUESTIONS = """\
uid,question,answer,source_docs,source_files,difficulty
UID0001,What did harbour works cost in 1941?,"$2,602 million",,bulletin_1941_01.txt,easy
UID0002,"By how much did harbour works grow, 1941 to 1942?",12.5%,,"bulletin_1941_01.txt
bulletin_1942_01.txt",hard
UID0003,Which fund paid for the café?,Coastal Relief Fund,,bulletin_1942_01.txt,easy
"""
DOCUMENTS = {
    "bulletin_1941_01.txt": "In millions\n| Harbour works | 2,602 |\n| Roads (a.*) | 9 |\n",
    "bulletin_1942_01.txt": "Outlays\n| Harbour works | 2,927.25 |\nCafé: Coastal Relief Fund\n",
    "index/long.txt": "".join(f"entry {number}\n" for number in range(1, 1001)),
}


@pytest.fixture
def corpus(tmp_path):
    files = {"officeqa_full.csv": QUESTIONS}
    files |= {f"parsed/{name}": text for name, text in DOCUMENTS.items()}
    splits = {"train": [{"uid": "UID0001"}], "val": [{"id": "UID0002"}], "test": ["UID0003"]}
    files |= {f"officeqa_id_split/{k}/items.json": json.dumps(v) for k, v in splits.items()}
    for name, text in files.items():
        (path := tmp_path / "officeqa" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return tmp_path / "officeqa"
