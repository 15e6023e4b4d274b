"""Executes Rules source. Only for a sandbox, and for the components that we ship."""

import io
import linecache
import sys
import textwrap
import traceback
from typing import Any

from envharness.core.errors import RulesError, describe
from envharness.core.records import Action, Blocked, Observation, Step
from envharness.layers.rules import Rules

MODULE = "__rules__"
PREDEFINED = {cls.__name__: cls for cls in (Rules, Action, Blocked, Observation, Step)}


def execute_source(source: str, filename: str = "<rules>") -> type[Rules]:
    """The one Rules subclass that `source` defines."""
    source = source.removeprefix("\ufeff")
    if source.lstrip("\r\n").startswith((" ", "\t")):  # From a string in an indented block.
        source = textwrap.dedent(source)
    # So that tracebacks can quote the line at fault.
    lines = io.StringIO(source, newline=None).readlines()
    linecache.cache[filename] = (len(source), None, lines, filename)
    namespace: dict[str, Any] = {"__name__": MODULE, "eh": sys.modules["envharness"], **PREDEFINED}
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    except SyntaxError as error:
        place = f" (line {error.lineno}: {(error.text or '').strip()})" if error.lineno else ""
        raise RulesError(f"The Rules source does not compile: {error.msg}{place}") from None
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
        place = f" (line {frames[-1].lineno}: {frames[-1].line})" if frames else ""
        raise RulesError(f"The Rules source raised {describe(error)}{place}") from error
    defined = {
        value
        for value in namespace.values()
        if isinstance(value, type) and issubclass(value, Rules) and value.__module__ == MODULE
    }
    leaves = [cls for cls in defined if not any(cls in other.__bases__ for other in defined)]
    if len(leaves) != 1:
        raise RulesError(
            f"The source must define one subclass of Rules, but defines {len(leaves)}. "
            "Write `class MyRules(Rules):` and override its hooks."
        )
    return leaves[0]
