import json
import pickle
import random

import pytest

import envharness as eh
from envharness.envs.webshop.instruction import read_instruction
from envharness.envs.webshop.pages import Place, read_page
from envharness.envs.webshop.site import Visit, page_text
from envharness.experiments.protocol import read_protocol
from envharness.training.recipe import read_recipe
from tests.conftest import ROOT

SHORTS = "goal-1"
"""It asks for the color black and the size 3x-large."""
UNWINNABLE = ROOT / "benchmarks/webshop/unwinnable.txt"


def after(env, *actions):
    return [env.step(action) for action in actions][-1]


def open_the_shorts(env):
    env.reset(SHORTS)
    return after(env, *env.solve()[:2])


def test_it_keeps_the_contract(env):
    eh.check_env(eh.make("webshop", only_winnable=True))


def test_the_splits_and_the_goals_are_the_same_everywhere(env):
    train, test = (eh.make("webshop", split=split).tasks() for split in ("train", "test"))
    assert (len(test), len(train)) == (500, 6410) and test + train == env.tasks()
    assert env._catalog.fingerprint == "2d0fcce87745dbf6"
    # Public logs of the official env show this as goal 0. Its price limit is drawn by chance there.
    assert env.reset("goal-0").goal.startswith(
        "Find me double sided, machine washable decorative pillows with printing technology"
    )


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({"split": "dev"}, None, "Unknown WebShop split"),
        ({"only_winnable": "no"}, None, "true or false"),
        ({"data": 3}, None, "path of a folder"),
        ({}, "goal-3", "split='test'"),
        ({}, "goal-6910", "goal-0 to goal-6909"),
        ({}, "goal-0600", "Unknown WebShop task"),
    ],
)
def test_bad_arguments_are_explained(webshop_data, options, task, message):
    with pytest.raises(eh.InputError, match=message):
        eh.make("webshop", **options).reset(task)


def test_a_visit_shows_the_official_pages(env):
    """AgentQuest's manual prints this search and this product, from the official env."""
    first = env.reset("goal-0")
    assert first.text == f"WebShop [SEP] Instruction: [SEP] {first.goal} [SEP] Search"
    top = f"Instruction: [SEP] {first.goal} [SEP] Back to Search [SEP] "
    results = env.step("search[women jumpsuits]").observation
    assert results.text.startswith(
        f"{top}Page 1 (Total results: 50) [SEP] Next > [SEP] B09NDS8F4V [SEP] AODONG Onesie"
    )
    assert " [SEP] $2.99 to $7.99 [SEP] B09PVNLVRW [SEP] " in results.text
    asins = (
        "nds8f4v pvnlvrw rv4txkj 9wx3cv5 q37jqz6 qpx97vw nsc5vdg qgk5xhz s632dt3 qxf3v3x".split()
    )
    assert results.commands == [
        "click[back to search]",
        "click[next >]",
        *(f"click[b09{asin}]" for asin in asins),
    ]
    product = env.step("click[B09QGK5XHZ]").observation.text
    assert product.startswith(f"{top}< Prev [SEP] WENKOMG1 Men's")
    assert product.endswith(
        "(Gray,) [SEP] Price: $8.39 [SEP] Rating: N.A. [SEP] Description [SEP] Features [SEP] "
        "Reviews [SEP] Buy Now"
    )
    assert env.step("click[reviews]").observation.text == f"{top}< Prev"
    bought = after(env, "click[< prev]", "click[Buy Now]")
    assert "asin [SEP] B09QGK5XHZ [SEP] options [SEP] {} [SEP] attrs" in bought.observation.text
    assert bought.terminated and bought.observation.commands == []


def test_that_purchase_earns_what_the_official_env_paid(env):
    request = "slim fit, machine wash women's jumpsuits, rompers & overalls with short sleeve"
    [task] = [
        f"goal-{number}"
        for text, number in env._catalog.numbers.items()
        if request in text and text.endswith("color: green stripe, and size: large")
    ]
    env.reset(task)
    bought = after(env, "search[women jumpsuits]", "click[b09qgk5xhz]", "click[buy now]")
    assert bought.reward == env.score().value == 0.03333333333333333
    assert "another type" in env.explain_score().reason


@pytest.mark.parametrize(
    ("clicks", "missed"),
    [
        (["black", "3x-large"], 0),
        (["black", "3x-large", "features", "< prev"], 0),
        (["small", "black", "3x-large"], 0),
        (["black", "3x-large", "small"], 1),
        (["black"], 1),
        ([], 2),
    ],
)
def test_each_option_is_one_part_of_the_reward(env, clicks, missed):
    open_the_shorts(env)
    bought = after(env, *(f"click[{target}]" for target in [*clicks, "buy now"]))
    assert bought.reward == (7 - missed) / 7  # Four attributes, two options and the price.
    assert env.score().success == (not missed)
    assert env.explain_score().reason.count("was not chosen") == missed
    again = env.step("click[buy now]")
    assert again.refused and again.reward == 0


def test_the_price_is_one_part_too(env):
    open_the_shorts(env)
    start = env.snapshot()
    env.restore(start._replace(goal=start.goal._replace(price_limit=0.5)))
    assert after(env, "click[black]", "click[3x-large]", "click[buy now]").reward == 6 / 7


def test_leaving_a_product_clears_its_options(env):
    open_the_shorts(env)
    env.step("click[black]")
    assert env.state()["chosen"] == {"color": "black"}
    after(env, "click[< prev]", f"click[{env.state()['product']['asin']}]")
    assert env.state()["chosen"] == {}


@pytest.mark.parametrize(
    "action", ["click[search]", "click[next >]", "click[]", "search[]", "Click[black]", "buy", ""]
)
def test_an_invalid_action_shows_the_same_page(env, action):
    page = open_the_shorts(env).observation
    step = env.step(action)
    assert step.refused and step.observation == page


def test_the_results_have_pages(env):
    env.reset()
    assert after(env, "search[shirt]", "click[< prev]").refused
    sixth = after(env, *["click[next >]"] * 5).observation.text
    assert sixth.endswith("Page 6 (Total results: 50) [SEP] < Prev [SEP] Next >")
    assert "(Total results: 0)" in env.step("search[the of zzzz]").observation.text


def test_text_is_split_into_terms_as_lucene_splits_it(env):
    from envharness.envs.webshop.terms import terms_of

    text = "The Men's T-Shirts, 3.5oz 1,000 a_b U.S.A. technology possibly stably us \u2605"
    terms = "men t shirt 3.5oz 1,000 a_b u.s.a technolog possibl stabli us \u2605"
    assert terms_of(text) == terms.split()


def test_every_page_and_instruction_reads_back(env):
    for product in env._catalog.products:
        visit = Visit(Place.PRODUCT, "", (product,), 1, product)
        assert dict(read_page(page_text(visit, "Find me it")).options) == product.options
        page = read_page(page_text(visit._replace(place=Place.RESULTS), "Find me it"))
        assert page.listings == ((product.asin.lower(), product.title, product.prices),)
    for goal in env._catalog.goals:
        read = read_instruction(goal.instruction)
        assert (read.options, read.price_limit) == (goal.options, goal.price_limit)


def test_the_solver_wins_all_but_the_goals_that_are_named(env):
    lines = UNWINNABLE.read_text().splitlines()[1:]
    named = {f"goal-{number}" for line in lines for number in line.split()[1:]}
    assert named == set(env.tasks()) - set(
        eh.make("webshop", split="all", only_winnable=True).tasks()
    )
    rng = random.Random(0)
    for task in rng.sample(env.tasks(), 200):
        seen = env.reset(task)
        for _ in range(rng.randrange(8)):  # From anywhere that a visitor may get to.
            seen = env.step(rng.choice([c for c in seen.commands if "buy" not in c])).observation
        plan = env.solve()
        assert (plan is None) == (task in named)
        if plan:
            assert not any([env.step(action).refused for action in plan])  # noqa: C419
            assert env.score().success and env.solve() == []


def test_an_exact_colour_that_earns_nothing_is_put_down_to_the_env(env):
    episode = eh.play(env, env.scripted_agent(0, {}), "goal-5860")
    assert "WebShop gives no credit" in episode.grading.reason
    [found] = [each for each in env.detectors() if each.find(episode)]
    assert (found.mode, found.blame) == ("uncredited_option", "env")


def test_the_state_holds_only_what_the_pages_have_shown(env):
    env.reset(SHORTS)
    assert env.answers()
    assert not any(asin in json.dumps(env.state()) for asin in env.answers())
    page = open_the_shorts(env).observation.text
    assert all(f"${price}" in page for price in env.state()["product"]["prices"])
    assert {line.partition(":")[0] for line in env.state_doc.splitlines()} == env.state().keys()


def test_a_copy_and_a_snapshot_go_on_from_the_same_place(env):
    open_the_shorts(env)
    snapshot, copy = env.snapshot(), pickle.loads(pickle.dumps(env))
    env.reset("goal-2")
    env.restore(snapshot)
    for each in (env, copy):
        assert after(each, *each.solve()).reward == 1 and each.task == SHORTS


def test_a_foreign_log_is_replayed_with_its_own_price_limit(env):
    text = env.reset(SHORTS).text.replace("30.00", "1.00")
    env.reset("goal-2")
    assert env.start_replay(eh.Episode(id="theirs", first=eh.Observation(text=text)))
    assert (env.task, env.observe().text, env.solve()) == (SHORTS, text, None)
    assert not env.start_replay(eh.Episode(id="other", first=eh.Observation(text="A kitchen.")))


def test_a_run_reports_the_mean_score(env, tmp_path):
    result = eh.run("webshop", agent="scripted:skips_option=1", tasks=10, out=tmp_path)
    values = [episode.score.value for episode in eh.read_run(tmp_path)]
    assert result.metrics == {"mean_score": pytest.approx(sum(values) / 10)}
    assert result.success_rate < result.metrics["mean_score"] < 1


def test_the_protocol_and_the_recipe_load(env):
    protocol = read_protocol(ROOT / "benchmarks/webshop/protocol.yaml", {})
    train, [test] = protocol.train, protocol.evaluate.values()
    assert len(eh.make(protocol.env.name, split=train.split, **train.options).tasks()) == 5972
    assert len(eh.make(protocol.env.name, split=test.split, **test.options).tasks()) == 500
    assert read_recipe("qwen3-8b-webshop").max_steps == 20
