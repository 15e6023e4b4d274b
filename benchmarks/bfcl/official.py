"""Plays canned replies through BFCL's own inference loop and evaluation, without envharness.

Usage: python official.py PLAYS.json RESULTS.json [--logs DIR]

A play is a task's id and the model's replies. A reply is a text, or a list of calls, each a name
and its arguments as JSON text. BFCL keeps state in its modules, so each play is generated in one
new process and evaluated in another. `--logs` also has BFCL write its result and score files.
"""

import argparse
import contextlib
import copy
import io
import json
import os
import pickle
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

PROJECT = tempfile.TemporaryDirectory()
os.environ |= {"BFCL_PROJECT_ROOT": PROJECT.name, "OPENBLAS_NUM_THREADS": "1"}
# These need BFCL's pins or are slow to import, and none has a part in a multi-turn task's verdict.
for unused in (
    "bfcl_eval.constants.model_config",
    "bfcl_eval.model_handler.parser.java_parser",
    "bfcl_eval.model_handler.parser.js_parser",
    "numpy",
    "pandas",
):
    sys.modules[unused] = MagicMock()
sys.modules["openai"] = SimpleNamespace(OpenAI=MagicMock(), RateLimitError=ConnectionError)
sys.modules["overrides"] = SimpleNamespace(final=lambda method: method)

from bfcl_eval import utils  # noqa: E402
from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING  # noqa: E402
from bfcl_eval.eval_checker import eval_runner  # noqa: E402
from bfcl_eval.model_handler.api_inference.openai_completion import (  # noqa: E402
    OpenAICompletionsHandler,
)

CATEGORIES = [f"multi_turn_{name}" for name in ("base", "miss_func", "miss_param", "long_context")]


class CannedModel(OpenAICompletionsHandler):
    """BFCL's handler for OpenAI's models, with the request itself replaced."""

    def __init__(self, replies=()):
        super().__init__("canned", 0, "canned", is_fc_model=True)
        self.replies = iter(replies)
        self.tools_offered = []

    def generate_with_backoff(self, **request):
        if request["tools"] not in self.tools_offered:
            self.tools_offered.append(request["tools"])
        reply = next(self.replies, "Done.")
        if isinstance(reply, str):
            message = SimpleNamespace(content=reply, tool_calls=None)
        else:
            functions = [SimpleNamespace(name=name, arguments=text) for name, text in reply]
            calls = [SimpleNamespace(id="call", function=function) for function in functions]
            message = SimpleNamespace(content=None, tool_calls=calls)
        usage = SimpleNamespace(prompt_tokens=0, completion_tokens=0)
        return SimpleNamespace(choices=[SimpleNamespace(message=message)], usage=usage), 0.0


def in_new_process(function, *arguments):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writing, "wb") as pipe, contextlib.redirect_stdout(io.StringIO()):
                pickle.dump(function(*arguments), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer)


def generate(entry, replies):
    model = CannedModel(replies)
    result, details = model.inference(entry, include_input_log=False, exclude_state_log=True)
    return {"id": entry["id"], "result": result, **details}, model.tools_offered


def evaluate(entry, result, ground_truth):
    category = entry["id"].rpartition("_")[0]
    verdict = eval_runner._evaluate_single_multi_turn_entry(
        CannedModel(), entry["id"], result, ground_truth, entry, "canned", category
    )
    return verdict["valid"], verdict.get("error", {}).get("error_type")


def texts_shown(record):
    """All that the model read, in order: the user's requests and the results of its calls."""
    for turn in record["inference_log"]:
        for key, entries in turn.items():
            role = "user" if key == "begin_of_turn_query" else "tool"
            yield from (entry["content"] for entry in entries if entry["role"] == role)


def write_logs(folder, records, entries, answers):
    """A log holds each task once."""
    records = {record["id"]: record for record in records}
    for category in CATEGORIES:
        if ids := [task for task in records if task.startswith(category)]:
            results = [records[task] for task in ids]
            CannedModel().write(copy.deepcopy(results), folder / "result", update_mode=True)
            prompts, truths = [entries[task] for task in ids], [answers[task] for task in ids]
            eval_runner.multi_turn_runner(
                CannedModel(), results, prompts, truths, "canned", category, folder / "score"
            )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("plays", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--logs", type=Path)
    args = parser.parse_args()
    entries = {row["id"]: row for name in CATEGORIES for row in utils.load_dataset_entry(name)}
    answers = {row["id"]: row for name in CATEGORIES for row in utils.load_ground_truth_entry(name)}
    for name in {name for entry in entries.values() for name in entry["involved_classes"]}:
        __import__(CLASS_FILE_PATH_MAPPING[name])  # Once, and not in every new process.
    records, results = [], []
    for play in json.loads(args.plays.read_text()):
        entry, truth = entries[play["task"]], answers[play["task"]]["ground_truth"]
        record, tools = in_new_process(generate, entry, play["replies"])
        won, reason = in_new_process(evaluate, entry, record["result"], truth)
        result = {"won": won, "reason": reason, "texts": list(texts_shown(record))}
        results.append(result | ({"tools": tools} if play.get("with_tools") else {}))
        records += [record] if args.logs else []
    args.results.write_text(json.dumps(results))
    if args.logs:
        in_new_process(write_logs, args.logs, records, entries, answers)


if __name__ == "__main__":
    with PROJECT:
        main()
