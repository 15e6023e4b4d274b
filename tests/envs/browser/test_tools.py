import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envharness import Action
from envharness.core.errors import ToolError
from envharness.envs.browser.configs import origin
from envharness.envs.browser.tools import PAGE_TOOLS, SITE_TOOLS, read_call

TOOLS = PAGE_TOOLS + SITE_TOOLS


@pytest.mark.parametrize(
    "text",
    [
        "select_option(bid='7', options='a')",
        "select_option(bid=7, options=['a'])",
        'select_option(bid="7", options=["a"])',
    ],
)
def test_a_number_for_an_id_and_one_option_for_a_list_are_forgiven(text):
    assert read_call(Action(text=text), TOOLS) == ("select_option", {"bid": "7", "options": ["a"]})


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "upload_file(bid='1')",
            "click('1')",
            "click(bid='1', more=2)",
            "click(open('a'))",
        ),
        *("click(bid=null)", "click('1'); click('2')", "noop(wait_ms=NaN)", "click"),
        *("noop(wait_ms=99999)", "scroll(delta_x=true, delta_y=1)", f"goto(url='{'a' * 30_000}')"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ToolError):
        read_call(Action(text=text), TOOLS)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3
)


@given(st.sampled_from(TOOLS), st.lists(VALUES, max_size=3))
def test_what_is_accepted_is_plain_data_of_the_right_shape(tool, values):
    with contextlib.suppress(ToolError):
        name, args = read_call(
            Action(
                name=tool.name, args=dict(zip(tool.parameters["properties"], values, strict=False))
            ),
            TOOLS,
        )
        assert (name, args.keys()) == (tool.name, tool.parameters["properties"].keys())
        assert json.loads(json.dumps(args, allow_nan=False)) == args


def test_an_origin_is_one_that_a_browser_would_agree_on():
    assert (
        origin("HTTP://Site.test/a?b") == origin("http://site.test:80") == ("http", "site.test", 80)
    )
    for url in ("http://a.test\\@site.test", "http://si\nte.test", "http://site.test:x", "data:,a"):
        assert origin(url) is None
