"""`@tool`: a method's signature and docstring become a schema, and a check of each call."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable
from typing import Any, TypeVar, overload

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from envharness.core.errors import InputError, ToolError, describe
from envharness.core.records import Tool

Method = TypeVar("Method", bound=Callable[..., Any])

_MARK = "_envharness_tool"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""What the providers all accept."""
_MOST_PROBLEMS = 5


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(*, name: str | None = None) -> Callable[[Method], Method]: ...
def tool(method: Any = None, /, *, name: str | None = None) -> Any:
    """Offer a method of a `ToolEnv` to the agent. The method may be async.

    Its annotations give the schema: anything that pydantic can check, such as `Literal`, a list or
    a model. Its docstring describes it, and its arguments in Google, NumPy or reST style.

    Args:
        method: The method. Leave it out to give a `name`.
        name: What the agent calls it, if not the method's own name.

    Returns:
        The method, which your own code can still call.

    Examples:
        >>> import envharness as eh
        >>> class Desk(eh.ToolEnv):
        ...     def start(self, task, seed):
        ...         return "Close ticket 7."
        ...     @eh.tool(name="close")
        ...     def close_ticket(self, ticket: int):
        ...         '''Close a ticket.'''
        ...     def score(self):
        ...         return False
        >>> [offered] = Desk().reset().tools
        >>> offered.name, offered.parameters["properties"]
        ('close', {'ticket': {'type': 'integer'}})
    """
    if method is None:
        return functools.partial(tool, name=name)
    if not inspect.isfunction(method):
        raise InputError(
            f"tool takes a method of a class, such as Backend.refund, not {method!r:.60}. To "
            'rename one, write @tool(name="...").'
        )
    if not _NAME.fullmatch(name := name or method.__name__):
        raise InputError(
            f"Models cannot call a tool named {name!r}. Give it up to 64 ASCII letters, digits, "
            'hyphens and underscores, with @tool(name="...").'
        )

    # A mark on the method itself would be lost in a worker, if another module defines it.
    @functools.wraps(method)
    def marked(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return method(self, *arguments, **keywords)

    setattr(marked, _MARK, name)
    return marked


def marked_methods(cls: type) -> dict[str, str]:
    """Each tool's name, and that of its method. A method that overrides a tool is still a tool."""
    names: dict[str, str] = {}
    for parent in reversed(cls.__mro__):
        for attribute, member in vars(parent).items():
            if inspect.isfunction(member) and hasattr(member, _MARK):
                names[attribute] = getattr(member, _MARK)
    methods: dict[str, str] = {}
    for attribute, name in names.items():
        if getattr(cls, attribute) is not None and methods.setdefault(name, attribute) != attribute:
            raise InputError(f"{cls.__name__} has two tools named {name!r}. Rename one.")
    return methods


class _Untitled(GenerateJsonSchema):
    """A title would repeat each argument's name in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class MethodTool:
    def __init__(self, cls: type, name: str, attribute: str) -> None:
        self.function = function = getattr(cls, attribute)
        try:
            self._arguments = _arguments_adapter(function)
            schema = self._arguments.json_schema(schema_generator=_Untitled)
        except (NameError, TypeError, PydanticUserError) as error:
            problem = describe(error).partition("\n")[0].partition(". Set ")[0].rstrip(".")
            raise InputError(
                f"Cannot make a tool of {cls.__name__}.{attribute}: {problem}. Give each argument "
                "a name, and a type that JSON can hold."
            ) from None
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        for parameter in doc.params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                described = schema["properties"][parameter.arg_name]
                described.setdefault("description", parameter.description)
        schema.pop("additionalProperties", None)  # Some providers refuse the keyword.
        description = (doc.description or "").strip()
        self.tool = Tool(name=name, description=description, parameters={"required": [], **schema})

    def checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """New values of the annotated types, so that a tool cannot edit the recorded action."""
        try:
            as_json = json.dumps(_with_whole_numbers(arguments), allow_nan=False)
            return dict(self._arguments.validate_json(as_json, strict=True))
        except ValidationError as error:
            problems = [self._in_words(problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        except (TypeError, ValueError, RecursionError):
            problems = ["they are not JSON data"]
        raise ToolError(f"bad arguments for {self.tool.name}: {'; '.join(problems)}.")

    def _in_words(self, problem: Any) -> str:
        place = ".".join(map(str, problem["loc"]))
        if problem["type"].startswith("missing"):
            return f"{place} is missing"
        if problem["type"] == "unexpected_keyword_argument":
            known = ", ".join(self.tool.parameters["properties"]) or "no arguments"
            return f"there is no {place!r:.60} (it takes {known})"
        return f"{place}: {problem['msg']}" if place else str(problem["msg"])


@functools.lru_cache(maxsize=256)
def tools_of(cls: type) -> dict[str, MethodTool]:
    """Built at first use, when the types that the annotations name are all defined."""
    return {name: MethodTool(cls, name, method) for name, method in marked_methods(cls).items()}


def _arguments_adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    """It checks arguments for `function`, and gives them back without calling it."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD, p.POSITIONAL_ONLY) for p in parameters):
        raise TypeError("it takes *args, **kwargs or an argument by position only")

    def given(**arguments: Any) -> dict[str, Any]:
        return arguments

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    given.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    given.__annotations__ = typing.get_type_hints(function, include_extras=True)
    return TypeAdapter(given)  # type: ignore[arg-type]


def _with_whole_numbers(value: Any) -> Any:
    """To JSON Schema 5.0 is an integer, and some models write every number so."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
