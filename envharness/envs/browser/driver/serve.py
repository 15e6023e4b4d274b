"""Answers the env's requests, one line of JSON each, until its input closes."""

import contextlib
import importlib
import json
import os
import sys
from typing import Any


class Pipe:
    """Takes standard output for itself: what libraries print goes to standard error."""

    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._out, flush=True)

    def ask_judge(self, messages: list[dict[str, str]]) -> str:
        self.send(judge=messages)
        return str(json.loads(sys.stdin.readline()))


def main(benchmark: str) -> None:
    pipe, session = Pipe(), None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            module = importlib.import_module(f".{benchmark}_session", __package__)
            if (method := request.pop("method")) == "kinds":
                pipe.send(result=module.kinds())
                continue
            session = session or module.open_session(pipe)
            pipe.send(result=getattr(session, method)(**request))
        except Exception as error:
            pipe.send(error=f"{type(error).__name__}: {error}")
    if session:
        with contextlib.suppress(Exception):
            session.close()
