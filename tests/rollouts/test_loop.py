import asyncio

import pytest

import envharness as eh
from envharness.rollouts.loop import episode_loop
from envharness.rollouts.sampling import choose_tasks
from tests.toys import Always, Corridor, Script


class Waiting:
    async def act(self, observation):
        await asyncio.sleep(0)
        return eh.Reply(action="right", usage=eh.Usage(input_tokens=5, cost=0.25), token_ids=[1, 2])


def test_an_async_agents_usage_and_tokens_are_recorded():
    played = eh.play(Corridor(), Waiting())
    assert (played.outcome, played.ending) == ("success", "terminated")
    assert (played.usage.input_tokens, played.usage.cost) == (15, 0.75)
    assert played.turns[0].reply.token_ids == [1, 2] and played.seconds > 0


def test_asyncio_drives_many_episodes_and_play_works_inside_a_running_loop():
    async def main():
        many = await asyncio.gather(*(eh.play_async(Corridor(n), Waiting()) for n in (1, 2, 3)))
        return [*many, eh.play(Corridor(4), Waiting())]

    assert [len(episode.turns) for episode in asyncio.run(main())] == [1, 2, 3, 4]


def test_a_trainer_can_drive_the_loop_itself():
    loop = episode_loop(Corridor(1))
    assert next(loop).goal == "Reach 1."
    with pytest.raises(StopIteration) as finished:
        loop.send("right")
    assert finished.value.value.outcome == "success"


class Exits:
    def act(self, observation):
        raise SystemExit(0)


class Breaks(Corridor):
    def score(self):
        raise OSError("the verifier could not run")


@pytest.mark.parametrize(
    ("env", "agent", "source", "steps"),
    [
        (Corridor(), Script("right"), "agent", 1),
        (Corridor(), Always(None), "agent", 0),
        (Corridor(), Exits(), "agent", 0),
        (Breaks(), Always("?"), "env", 12),
        (eh.Setup(Corridor(), ["?"]), Always(), "setup", 0),
    ],
)
def test_a_fault_is_an_error_and_never_a_failure(env, agent, source, steps):
    played = eh.play(env, agent)
    assert (played.outcome, played.score) == ("error", None)
    assert (played.error.source, len(played.turns)) == (source, steps)


def test_a_sample_is_seeded_without_replacement_and_spread_over_types():
    env = eh.make("migration")
    sample = choose_tasks(env, 10, seed=1)
    assert sample == choose_tasks(env, 10, seed=1) != choose_tasks(env, 10, seed=2)
    assert len(set(sample)) == 10
    assert [env.task_type(task) for task in sample].count("resumed") == 5
    assert sorted(choose_tasks(env, 5000, seed=0)) == env.tasks()
