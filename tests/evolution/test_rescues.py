import pytest

import envharness as eh
from envharness.evolution.rescues import rescue
from tests.evolution.support import Hall, Stairs


class StuckDoor(eh.Rules):
    def on_reset(self, state):
        self.is_oiled = False

    def filter_action(self, action, state):
        self.is_oiled |= action.text == "oil door"
        is_stuck = action.text == "go back" and not self.is_oiled
        return eh.Blocked("The door sticks. Oil it.") if is_stuck else action


class SilentDoor(StuckDoor):
    def filter_action(self, action, state):
        is_stuck = super().filter_action(action, state) is not action
        return eh.Blocked("You are at 1.") if is_stuck else action


class Renamed(eh.Rules):
    def filter_action(self, action, state):
        return {"take key": eh.Blocked(), "grab key": "take key"}.get(action.text, action)

    def filter_observation(self, observation, state):
        commands = [command.replace("take", "grab") for command in observation.commands]
        return observation.model_copy(update={"commands": commands})


class Slippery(eh.Rules):
    """The first step back drops the key instead."""

    def on_reset(self, state):
        self.has_slipped = False

    def filter_action(self, action, state):
        if action.text != "go back" or self.has_slipped:
            return action
        self.has_slipped = True
        return "drop key"


class FailsOnce(Slippery):
    def filter_action(self, action, state):
        slips = super().filter_action(action, state) is not action
        return eh.Blocked("Timed out.") if slips else action


class Stubborn:
    def __init__(self, *actions):
        self.actions = list(actions)

    def act(self, observation):
        return self.actions.pop(0) if self.actions else "hum tune"


FETCH = ("go on", "go on", "take key", "go back")


def taught(layer, *actions, around=lambda env: env):
    lost = eh.play(around(layer(Hall())), Stubborn(*actions))
    assert lost.outcome == "failure"
    guide = rescue(lambda: layer(Hall()), lost)
    if guide:
        texts = [action.text for action in guide.actions]
        assert tuple(texts[: guide.untaught]) == actions[: guide.untaught]
        return guide.untaught, texts[guide.untaught :]
    return None


@pytest.mark.parametrize(
    ("layer", "lesson"),
    [
        (StuckDoor, (4, ["oil door", "go back"])),
        (Renamed, (2, ["grab key"])),
        (Slippery, (4, ["take key", "go back"])),
        (FailsOnce, None),  # Only hidden state says whether a retry is safe.
        (SilentDoor, None),  # The agent was told that it had worked.
        (eh.Layer, None),  # Nothing stood in its way.
    ],
)
def test_a_rescue_teaches_the_way_past_the_layer_and_no_more(layer, lesson):
    assert taught(layer, *FETCH) == lesson


def test_the_episodes_own_meta_actions_lead_up_to_the_lesson():
    actions = ("note [mind the door]", *FETCH)
    assert taught(StuckDoor, *actions, around=eh.Workspace) == (5, ["oil door", "go back"])


def test_without_a_solver_there_is_none():
    assert rescue(Stairs, eh.play(Stairs(), Stubborn())) is None
