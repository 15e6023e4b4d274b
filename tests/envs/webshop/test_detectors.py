import pytest

import envharness as eh
from envharness.envs.webshop.env import WebShop
from tests.envs.webshop import support
from tests.envs.webshop.support import BLUE, DEAR, MAT, SENTENCE, SOAP, STYLES, TEMPLATE, logged


def modes(episode):
    found = {each.mode: each.find(episode) for each in WebShop.detectors()}
    return {mode: sightings[0].step for mode, sightings in found.items() if sightings}


@pytest.mark.parametrize("instruction", [TEMPLATE, SENTENCE], ids=["template", "sentence"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("clicks", "found"),
    [
        ([MAT, "red", "small", "Buy Now"], {}),
        ([MAT, "blue", "red", "Features", "< Prev", "small", "Buy Now"], {}),
        ([DEAR, "< Prev", MAT, "red", "small", "Buy Now"], {}),
        ([MAT, "red", "Buy Now"], {"skips_option": 4}),
        ([MAT, "red", "< Prev", MAT, "small", "Buy Now"], {"skips_option": 7}),
        ([MAT, "blue", "small", "Buy Now"], {"wrong_option": 5}),
        ([DEAR, "red", "small", "Buy Now"], {"over_price": 5}),
        ([BLUE, "small", "Buy Now"], {"unavailable_option": 4}),
        ([], {"never_opened": 1}),
        (["!Non Slip Bath Mat"], {"clicked_title": 2}),
        ([MAT, "red"], {"never_bought": 3}),
        (["!Next >", MAT, "red", "small", "Buy Now"], {"dead_button": 2}),
    ],
)
def test_each_mode_in_each_style_of_log(clicks, found, style, instruction):
    episode = logged(*clicks, style=style, instruction=instruction)
    assert WebShop.recognises(episode)
    assert modes(episode) == found


def test_reading_about_a_doubtful_product_is_checking_it():
    assert "unchecked_product" in modes(logged(SOAP, "Buy Now"))
    assert "unchecked_product" not in modes(logged(SOAP, "Features", "< Prev", "Buy Now"))


def test_actions_may_be_tool_calls():
    episode = logged(DEAR, "red", "small", "Buy Now")
    turns = []
    for turn in episode.turns:
        verb, _, argument = turn.action.text[:-1].partition("[")
        turns.append(turn.model_copy(update={"action": eh.Action(name=verb, args={"x": argument})}))
    assert modes(episode.model_copy(update={"turns": turns})) == {"over_price": 5}


def test_another_sites_search_page_is_not_webshop():
    text = support.search_page().replace("WebShop", "Library")
    assert not WebShop.recognises(eh.Episode(id="a", first=eh.Observation(text=text)))


def test_a_real_log_gets_findings_that_set_its_failures_apart(test_data):
    result = eh.diagnose(test_data / "dumps/react_text/react_webshop_stdout.log")
    found = {finding.mode: finding for finding in result.findings}
    for mode in ("skips_option", "over_price", "unavailable_option"):
        assert found[mode].interval[0] > 0
    assert found["over_price"].in_successes == 0
