"""The program that runs the official engine: a JSON request a line in, a JSON reply a line out.

It is started by path and imports nothing of ours.
"""

import functools
import json
import os
import sys
from typing import Any


def remember_pure_work() -> None:
    """Do once what TextWorld does again and again with the same result."""
    import fast_downward
    from textworld.envs.pddl import textgen
    from textworld.logic import Rule

    # It grounds a game twice on load and twice on reset. Half of that is for its planner, which
    # we never call.
    ground = functools.lru_cache(maxsize=1)(fast_downward.pddl2sas)
    fast_downward.pddl2sas = lambda domain, problem, **_: ground(domain, problem)
    # It parses every template and condition again at every step.
    Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)
    textgen._parse_and_convert = functools.cache(textgen._parse_and_convert)
    # It deep-copies two tables of entities for every word, and never changes an entity.
    textgen.copy_context = lambda context: {
        **context,
        "variables": dict(context["variables"]),
        "mapping": dict(context["mapping"]),
    }


def new_engine() -> Any:
    """The engine as ALFWorld's own `AlfredTWEnv` builds it, without batching or a step limit."""
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs.pddl import PddlEnv

    return AlfredDemangler(PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))


def serve(stock: bool) -> None:
    # The planner prints from C++, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    engine = loaded = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if engine is None:
                if not stock:
                    remember_pure_work()
                engine = new_engine()
            if "game" in request:
                if request["game"] != loaded:
                    loaded = None
                    engine.load(request["game"])
                    loaded = request["game"]
                state = engine.reset()
            else:
                state = engine.step(request["command"])[0]
            reply = {
                "text": state.feedback,
                "commands": state["admissible_commands"],
                "won": bool(state["won"]),
            }
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(stock="--stock" in sys.argv)
