"""Reading actions, pages and instructions."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.envs.webshop.actions import read_command, search
from envharness.envs.webshop.env import WebShop
from envharness.envs.webshop.instruction import read_instruction
from envharness.envs.webshop.pages import Listing, Place, read_page
from tests.envs.webshop import support
from tests.envs.webshop.support import DEAR, MAT, SENTENCE, STYLES, TEMPLATE

PIECES = [
    *(" [SEP] ", "\n", "[", "]", "'", " ", "Instruction:", "Search", "Back to Search", "< Prev"),
    *("Page 1 (Total results: 50)", "B000000001", "$1.5", "Price: $2.0", "Rating: N.A.", "color"),
    *(
        "Find me ",
        " with color: ",
        ", and ",
        ", and price lower than 9.00 dollars",
        "options",
        "[]",
    ),
    *("Thank you for shopping with us!", "You have clicked", "click[", "buy now]", "search["),
]
jumbles = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@given(st.text("ab[]\n", max_size=10))
def test_a_command_is_read_as_webshops_pattern_reads_it(text):
    found = re.match(r"(.+)\[(.+)\]", text)
    assert read_command(text) == (found.groups() if found else (text, ""))


@given(st.text(min_size=1).filter(lambda words: words.replace("[", "").replace("]", "").strip()))
def test_any_words_make_a_valid_search(words):
    verb, argument = read_command(search(words))
    assert verb == "search" and argument


@pytest.mark.parametrize("style", STYLES)
def test_every_style_of_page_reads_alike(style):
    assert read_page(support.search_page(style))[:2] == (Place.SEARCH, TEMPLATE)
    results = read_page(support.results_page(style))
    assert (results.place, results.number, results.total) == (Place.RESULTS, 1, 4)
    assert results.listings[1] == Listing(DEAR.lower(), support.PRODUCTS[DEAR][0], (35.0, 50.0))
    product = read_page(support.product_page(MAT, style))
    assert product.listings == (Listing("", support.PRODUCTS[MAT][0], (19.99,)),)
    assert product.options == (("color", ("red", "blue")), ("size", ("small", "large")))


@pytest.mark.parametrize(
    "around", ["Warning: slow.\n{}\n[end of reply]", support.search_page() + "\n\n{}"]
)
def test_a_page_is_found_in_what_layers_add(around):
    for page in (support.search_page(), support.results_page(), support.product_page(MAT)):
        assert read_page(around.format(page)) == read_page(page)


def test_a_template_is_taken_apart():
    read = read_instruction(
        "Find me non slip, hand wash tops, tees & blouses with long sleeve for daily wear with "
        "color: shade 1: ivory, and fit type: men, and price lower than 40.00 dollars"
    )
    assert read.options == (("color", "shade 1: ivory"), ("fit type", "men"))
    assert read.traits == ("non slip", "hand wash", "long sleeve", "daily wear")
    assert (read.kind, read.price_limit) == ("tops, tees & blouses", 40)


@pytest.mark.parametrize(
    ("sentence", "values", "chosen", "asked"),
    [
        ("a grey coat", ["gray", "black"], None, "gray"),
        ("a six pack of soda", ["pack of 6", "pack of 12"], None, "pack of 6"),
        ("in x-large", ["large", "x-large"], None, "x-large"),
        ("in large", ["large", "x-large"], None, "large"),
        ("a 16 ounce jar", ["10 ounce", "2 pounds"], None, None),
        ("a red or blue one", ["red", "blue"], "blue", None),
        ("a warm coat", ["gray", "black"], None, None),
    ],
)
def test_the_value_that_a_sentence_asks_for(sentence, values, chosen, asked):
    assert read_instruction(sentence).asked_value("size", values, chosen) == asked


def test_a_sentence_has_a_limit_and_names_no_options():
    read = read_instruction(SENTENCE)
    assert (read.price_limit, read.options, read.kind) == (30, (), "")
    assert read.rules_out([30.5]) and not read.rules_out([30.0]) and not read.rules_out([20, 40])


@given(jumbles, st.lists(st.tuples(jumbles, jumbles), min_size=1, max_size=4))
def test_jumbled_text_breaks_no_reader(goal, steps):
    first = eh.Observation(text=steps[0][1], goal=goal)
    turns = [eh.Turn(action=a, observation=eh.Observation(text=text)) for a, text in steps]
    episode = eh.Episode(id="jumbled", first=first, turns=turns)
    for detector in WebShop.detectors():
        assert all(1 <= seen.step <= len(turns) for seen in detector.find(episode))
    belief = WebShop.belief_parser()
    belief.update(None, first)
    for turn in turns:
        belief.update(turn.action, turn.observation)
    assert all(fact.subject for fact in belief.facts())
