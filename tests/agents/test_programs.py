"""An agent that is a function with a loop of its own."""

import asyncio
import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from tests.shops import Desk, Shop, SolvableShop, careless, clerk, order_in, refunder


async def awaiting(episode):
    await asyncio.sleep(0)
    assert await episode.call("refund", order_id=order_in(episode.goal), cents=5) == "Refunded."


async def not_awaiting(episode):
    assert episode.call("refund", order_id=order_in(episode.goal), cents=5) == "Refunded."


async def in_a_thread(episode):
    await asyncio.to_thread(refunder, episode)


def with_a_setting(episode, cents):
    episode.call("refund", order_id=order_in(episode.goal), cents=cents)


class Callable:
    def __call__(self, episode):
        refunder(episode)


@pytest.mark.parametrize(
    "agent",
    [
        refunder,
        awaiting,
        not_awaiting,
        in_a_thread,
        functools.partial(with_a_setting, cents=1),
        Callable(),
        "tests.shops:refunder",
    ],
)
def test_returning_ends_the_episode_which_is_scored_and_replays(agent, tmp_path):
    before = threading.active_count()
    assert eh.run("tests.shops:Shop", agent=agent, out=tmp_path).successes == 4
    assert {(len(e.turns), e.ending) for e in eh.read_run(tmp_path)} == {(1, "agent_stopped")}
    assert eh.verify(tmp_path).ok and threading.active_count() <= before


def test_a_factory_that_takes_a_seed_still_builds_an_agent(tmp_path):
    class Submits:
        def act(self, observation):
            return "submit"

    assert eh.run("migration", agent=lambda seed: Submits(), tasks=1, out=tmp_path).failures == 1


def test_what_the_function_is_handed(tmp_path):
    seen = []

    def looks(episode):
        seen.append(
            (episode.goal, [t.name for t in episode.tools], episode.system_prompt, episode.seed)
        )

    eh.run(eh.Setup(Desk(), ["Which order?"]), agent=looks, tasks=["A2"], rollouts=2, out=tmp_path)
    goal, tools = "I want a refund.\n\nIt is order A2.", ["refund", "list_refunds"]
    seeds = [episode.agent_seed for episode in eh.read_run(tmp_path)]
    assert (
        seen == [(goal, tools, Desk.system_prompt, seed) for seed in seeds] and len({*seeds}) == 2
    )


def test_a_returned_text_is_the_last_message():
    episode = eh.play(Desk(), clerk)
    assert (episode.turns[-1].message, episode.ending) == ("It is refunded.", "terminated")
    assert eh.play(eh.make("migration"), lambda episode: "Bye.").turns == []


def test_the_last_call_gets_its_reply_and_the_next_raises():
    replies = []

    def goes_on(episode):
        replies.append(episode.call("submit"))
        replies.append(episode.is_over)
        with pytest.raises(eh.EpisodeOver):
            episode.call("wait")
        replies.append("raised")
        raise RuntimeError("After the end, nothing changes the verdict.")

    assert eh.play(eh.make("migration"), goes_on).outcome == "failure"
    assert replies == ['{"submitted": true}', True, "raised"]


def test_a_function_that_swallows_every_error_stops_at_the_step_limit():
    def stubborn(episode):
        while True:
            with contextlib.suppress(Exception):
                episode.call("list_refunds")

    before, episode = threading.active_count(), eh.play(Shop(), stubborn)
    assert (len(episode.turns), episode.ending) == (50, "step_limit")
    assert threading.active_count() <= before


def test_calls_from_many_threads_each_get_their_own_reply():
    def parallel(episode):
        def missing(number):
            return episode.call("refund", order_id=f"B{number}", cents=1)

        with ThreadPoolExecutor(8) as threads:
            replies = list(threads.map(missing, range(40)))
        assert replies == [f"Error: there is no order B{number}." for number in range(40)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(missing, range(40)))

    episode = eh.play(Shop(), parallel)
    assert (episode.outcome, len(episode.turns)) == ("failure", 50)


@pytest.mark.parametrize(
    ("error", "outcome", "ending"),
    [
        (KeyError("oops"), "error", "error"),
        (SystemExit(3), "error", "error"),
        (asyncio.CancelledError(), "error", "error"),
        (
            RuntimeError("This model's maximum context length is 8192 tokens"),
            "success",
            "context_full",
        ),
    ],
)
def test_an_exception_keeps_the_steps_so_far(error, outcome, ending, tmp_path):
    def raises(episode):
        refunder(episode)
        raise error

    eh.run(Shop(), agent=raises, tasks=1, out=tmp_path)
    [episode] = eh.read_run(tmp_path)
    assert (episode.outcome, episode.ending, len(episode.turns)) == (outcome, ending, 1)
    assert episode.error.source == "agent" if episode.error else eh.verify(tmp_path).ok


def test_commands_and_tools_whose_argument_is_named_tool():
    from tests.toys import Corridor

    def walks(episode):
        while not episode.is_over:
            episode.step("right")

    assert eh.play(Corridor(3), walks).outcome == "success"
    [turn] = eh.play(Shop(), lambda episode: episode.call("x", tool=(1,), self=2) and None).turns
    assert turn.action.args == {"tool": [1], "self": 2}


@pytest.mark.parametrize("last_words", [None, "Done."])
def test_it_is_called_again_for_each_task_of_a_link(last_words):
    def agent(episode):
        refunder(episode)
        return last_words

    env = eh.Link(eh.Link(Shop(), Shop(), "A2"), Shop(), "A2")
    assert eh.play(env, agent, "A1").outcome == "success"


def test_async_episodes_in_a_row_share_one_event_loop(tmp_path):
    loops = []

    async def notes_its_loop(episode):
        loops.append(asyncio.get_running_loop())
        loops.append(asyncio.create_task(asyncio.sleep(100)))

    eh.run(Shop(), agent=notes_its_loop, out=tmp_path)
    assert len(set(loops[::2])) == 1 and all(task.cancelled() for task in loops[1::2])
    assert asyncio.run(eh.play_async(Shop(), awaiting)).outcome == "success"


@pytest.mark.parametrize("ends_first", [False, True])
def test_reported_usage_is_counted_and_limited(ends_first, tmp_path):
    def spends(episode):
        refunder(episode)
        if ends_first:
            episode.say("Done.")
        episode.add_usage(eh.Usage(input_tokens=10, cost=1))

    result = eh.run(Shop(), agent=spends, rollouts=5, max_cost=3.5, out=tmp_path)
    assert result.stopped and result.usage.cost == result.episodes == 3
    assert {episode.usage.cost for episode in eh.read_run(tmp_path)} == {1}


def test_check_takes_its_witness_from_the_function(tmp_path):
    stack = tmp_path / "stack.yaml"
    stack.write_text(
        "{version: 1, env: 'tests.shops:Shop', task: A1, layers: [rules: {use: cooldown}]}"
    )
    assert eh.check(stack).solvable == "not_proven"
    result = eh.check(stack, agent=refunder)
    assert result.ok and result.witness.found_by == "rollout", result.problems


@pytest.mark.slow
@pytest.mark.parametrize("env", [Shop, SolvableShop])
def test_rig_brings_out_a_functions_weakness(env, tmp_path):
    result = eh.rig(env(), agent=careless, tasks=2, out=tmp_path)
    assert result.accepted == 2
    # It has two: it sends a refund again unchecked, and takes a strange error for a success.
    used = {task.accepted.proposal.component for task in result.results}
    assert used <= {"lost_replies", "unfamiliar_errors"}


@pytest.mark.slow
def test_experiment_and_evolve_hand_it_skills(tmp_path):
    protocol = tmp_path / "protocol.yaml"
    protocol.write_text(
        "{version: 1, env: 'tests.shops:Shop', agents: ['tests.shops:careless'], seeds: [0],"
        " train: {tasks: [A1, A2], rollouts_per_task: 100}, evaluate: {tasks: [A3, A4]}}"
    )
    result = eh.experiment(protocol, out=tmp_path / "experiment")
    assert [(arm.arm, arm.successes) for arm in result.arms] == [
        ("none", 2),
        ("original", 2),
        ("rigged", 2),
    ]

    prompts = set()

    def reads(episode):
        prompts.add(episode.system_prompt)
        careless(episode)

    evolved = eh.evolve("tests.shops:BigShop", agent=reads, rounds=1, out=tmp_path / "evolved")
    assert not evolved.stopped and any("<skills>" in prompt for prompt in prompts)


def test_a_protocol_cannot_call_just_any_function(tmp_path):
    protocol = tmp_path / "protocol.yaml"
    protocol.write_text(
        "{version: 1, env: migration, agents: ['json:loads'], evaluate: {tasks: 2},"
        " arms: [{name: expert, agent: solver}]}"
    )
    with pytest.raises(eh.InputError, match="no agent class"):
        eh.experiment(protocol, out=tmp_path / "out")


def test_returning_after_a_failed_call_is_an_early_stop(tmp_path):
    def gives_up(episode):
        order = order_in(episode.goal) if episode.seed % 2 else "B7"
        episode.call("refund", order_id=order, cents=1)

    eh.run(Shop(), agent=gives_up, rollouts=5, out=tmp_path)
    assert "early_stop" in [finding.mode for finding in eh.diagnose(tmp_path).findings]
