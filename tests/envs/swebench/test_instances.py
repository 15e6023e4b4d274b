import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.swebench.instances import read_instances
from envharness.envs.swebench.recipes import completed
from envharness.envs.swebench.tools import statement


def write(path, rows, encoding="utf-8", end="\n"):
    path.write_bytes(
        "".join(json.dumps(r, ensure_ascii=False) + end for r in rows).encode(encoding)
    )
    return path


def test_every_older_row_gets_a_script_and_a_parser(instances_file):
    from swebench.harness.log_parsers import PARSER_REGISTRY

    rows = [completed(row) for row in read_instances(instances_file).values()]
    assert len(rows) == 135
    assert {row.log_parser for row in rows} <= PARSER_REGISTRY.keys()
    scripts = "\n".join(row.eval_script for row in rows)
    syntax = subprocess.run(["bash", "-n"], input=scripts.encode(), capture_output=True)
    assert (syntax.returncode, syntax.stderr) == (0, b"")
    django = next(row for row in rows if row.instance_id == "django__django-11790")
    assert "--parallel 1 auth_tests.test_forms\n" in django.eval_script
    assert django.official_image == "swebench/sweb.eval.x86_64.django_1776_django-11790:latest"


def test_evaluation_leaves_out_what_training_may_draw(rows, tmp_path, monkeypatch):
    a, b, c = list(rows.values())[:3]
    write(tmp_path / "lite.jsonl", [a, b])
    write(tmp_path / "verified.jsonl", [b, c])
    monkeypatch.setenv("SWEBENCH_DATA", str(tmp_path))
    for split, held in {None: [a, b], "train": [a, b], "test": [c], "verified": [b, c]}.items():
        assert eh.make("swebench", split=split).tasks() == [row["instance_id"] for row in held]


def test_files_as_people_save_them_read_alike(rows, tmp_path):
    import pyarrow.parquet

    some = list(rows.values())[:3]
    clean = read_instances(write(tmp_path / "clean.jsonl", some))
    (tmp_path / "array.json").write_text(json.dumps(some, indent=2))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(some), tmp_path / "table.parquet")
    write(tmp_path / "bom.jsonl", some, "utf-8-sig", "\r\n\r\n")
    write(tmp_path / "wide.jsonl", some, "utf-16")
    write(tmp_path / "nulls.jsonl", [row | {"image": None} for row in some + some])
    assert [path.name for path in tmp_path.iterdir() if read_instances(path) != clean] == []


def test_bad_data_and_options_name_the_fix(rows, tmp_path):
    row = next(iter(rows.values()))
    good = write(tmp_path / "good.jsonl", [row])
    (tmp_path / "cut.jsonl").write_text(json.dumps(row)[:-9])
    cases = {
        "Set SWEBENCH_DATA.*load_dataset": {},
        "does not exist": {"data": tmp_path / "none"},
        "has no lite.jsonl": {"data": tmp_path},
        "has no splits": {"data": good, "split": "test"},
        "Did you mean 'test'": {"data": good, "split": "tests"},
        "is not JSON": {"data": tmp_path / "cut.jsonl"},
        "holds no instances": {"data": write(tmp_path / "empty.jsonl", [])},
        "row 2, at patch": {"data": write(tmp_path / "a.jsonl", [row, row | {"patch": None}])},
        "appears twice": {"data": write(tmp_path / "b.jsonl", [row, row | {"patch": "x"}])},
        "at FAIL_TO_PASS": {"data": write(tmp_path / "c.jsonl", [row | {"FAIL_TO_PASS": "[]"}])},
        "`image` is a name": {"data": good, "image": "mine:{id}"},
        "`pull` is true or false": {"data": good, "pull": "never"},
        "`command_seconds` is a number": {"data": good, "command_seconds": float("nan")},
    }
    for message, options in cases.items():
        with pytest.raises(eh.InputError, match=message):
            eh.make("swebench", **options)
    with pytest.raises(eh.InputError, match="Give its row `eval_script`"):
        completed(*read_instances(write(tmp_path / "d.jsonl", [row | {"repo": "a/b"}])).values())


def test_comments_are_hidden_by_default_since_they_may_hold_the_fix(instances_file):
    instance = read_instances(instances_file)["sympy__sympy-21847"]
    assert "sum(powers.values())" in statement(instance, hints=True)
    assert "sum(powers.values())" not in statement(instance, hints=False)


@settings(max_examples=50)
@given(st.binary(max_size=40) | st.sampled_from([b"[1]", b"[[]]", b'{"repo": 1}', b"[" * 9999]))
def test_any_other_file_is_refused_in_words(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any.jsonl").write_bytes(content)
    with pytest.raises(eh.InputError):
        read_instances(path)
