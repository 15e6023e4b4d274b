"""BrowserGym's actions as tools, and the check that an agent's call fits one."""

from typing import Any

from envharness.core.errors import ToolError
from envharness.core.records import Action, Tool

MAX_TEXT = 20_000
_TEXT = {"type": "string"}
_BID = {"type": "string", "description": "The id in square brackets, without them."}
_PIXELS = {"type": "integer", "minimum": -100_000, "maximum": 100_000}


def _tool(name: str, description: str, **properties: dict[str, Any]) -> Tool:
    required = [key for key, schema in properties.items() if "default" not in schema]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name=name, description=description, parameters=schema)


# There is no upload_file: it would read this machine's files.
PAGE_TOOLS = [
    _tool("click", "Click an element.", bid=_BID),
    _tool("dblclick", "Double-click an element.", bid=_BID),
    _tool("hover", "Move the mouse over an element.", bid=_BID),
    _tool(
        "fill",
        "Replace the text of a field.",
        bid=_BID,
        value=_TEXT,
        enable_autocomplete_menu={"type": "boolean", "default": False},
    ),
    _tool(
        "select_option",
        "Choose options, by their labels, in a select element.",
        bid=_BID,
        options={"type": "array", "items": _TEXT},
    ),
    _tool(
        "press", "Press keys, such as Enter or Control+a, in an element.", bid=_BID, key_comb=_TEXT
    ),
    _tool("drag_and_drop", "Drag one element onto another.", from_bid=_BID, to_bid=_BID),
    _tool("scroll", "Scroll right and down by so many pixels.", delta_x=_PIXELS, delta_y=_PIXELS),
    _tool(
        "noop",
        "Wait, and look at the page again.",
        wait_ms={"type": "integer", "minimum": 0, "maximum": 10_000, "default": 0},
    ),
]
SITE_TOOLS = [
    _tool("goto", "Open an address on one of the task's sites.", url=_TEXT),
    _tool("go_back", "Go back in this tab's history."),
    _tool("go_forward", "Go forward in this tab's history."),
    _tool("new_tab", "Open an empty tab."),
    _tool("tab_focus", "Switch to a tab.", index={"type": "integer", "minimum": 0, "maximum": 999}),
    _tool("tab_close", "Close this tab."),
    _tool("send_msg_to_user", "Finish, with the answer if the task asks for one.", text=_TEXT),
    _tool("report_infeasible", "Finish, because the task cannot be done.", reason=_TEXT),
]


def read_call(action: Action, tools: list[Tool]) -> tuple[str, dict[str, Any]]:
    """The tool's name and all of its arguments.

    BrowserGym's `click('12')` is refused: Rules, which see its `name` and `args`, would miss it.
    """
    name = action.name.partition("(")[0]
    if not (tool := next((tool for tool in tools if tool.name == name), None)):
        raise ToolError(f"unknown tool. The tools are {', '.join(tool.name for tool in tools)}.")
    schemas = tool.parameters["properties"]
    defaults = {key: schema["default"] for key, schema in schemas.items() if "default" in schema}
    if name != action.name or (args := defaults | action.args).keys() != schemas.keys():
        raise ToolError(
            f"invalid arguments. Write {name}({', '.join(f'{k}=...' for k in schemas)})."
        )
    return name, {key: _checked(key, args[key], schema) for key, schema in schemas.items()}


def _checked(key: str, value: Any, schema: dict[str, Any]) -> Any:
    match schema["type"], value:
        case "boolean", bool():
            return value
        case _, bool():
            pass
        case "string", str() if len(value) <= MAX_TEXT:
            return value.encode(errors="replace").decode()
        case "string", int() if abs(value) < 10**18:
            return str(value)
        case "integer", int() | float() if schema["minimum"] <= value <= schema["maximum"]:
            return int(value)
        case "array", list():
            return [_checked(key, item, schema["items"]) for item in value]
        case "array", str():
            return [_checked(key, value, schema["items"])]
    wanted = {
        "string": f"text of at most {MAX_TEXT:,} characters",
        "integer": f"a number from {schema.get('minimum')} to {schema.get('maximum')}",
        "array": "a list of texts",
        "boolean": "true or false",
    }
    raise ToolError(f"invalid argument. {key} must be {wanted[schema['type']]}.")
