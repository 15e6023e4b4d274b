from envharness import Blocked, Rules
from envharness.rigger.mirror.history import History
from envharness.rigger.mirror.params import MirrorParams, group_of
from envharness.rigger.mirror.templates import EARLIER, filled, needs_the_reply, reworded


class MirroredFaults(Rules):
    """Tools fail, and word their replies, as they do in production. `envrigger mirror` fits it.

    faults: each has `tools`, a `message`, a `rate`, and `takes_effect`, the share of the struck
        calls that the env carries out. They are tried in order, and at most one strikes a call.
    wording: each has `tools`, and the `old` words that become the `new` ones.
    scale: 2 makes faults begin about twice as often. A burst lasts as long as before.

    docs/reference/mirror.md has every key.
    """

    defaults = {"faults": [], "wording": [], "scale": 1.0}

    def on_reset(self, state):
        self.mirror = MirrorParams.model_validate(self.params)
        self.history = History(self.mirror.tools_by_group())
        self.fault = self.blocked_reply = self.commands = None
        self.last_replies = {}

    def filter_action(self, action, state):
        fault = self.fault = next((f for f in self.mirror.faults if self._strikes(f, action)), None)
        if fault is None or self.rng.random() < fault.takes_effect:
            return action
        self._record(action, fault)
        # Not the block's reason, since an empty one would stand for the env's own words.
        self.blocked_reply = filled(fault.message, action, self.rng, {})
        return Blocked()

    def modify_transition(self, action, step, state):
        reply = reworded(step.observation.text, action, self.mirror.wording, self.rng)
        texts = {"reply": reply, "earlier": self.last_replies.get(action.text, reply)}
        fault, edits, refused = self.fault, {"text": reply}, step.refused
        if fault and fault.only == ("accepted" if step.refused else "refused"):
            fault = None
        if fault:
            edits = {"text": filled(fault.message, action, self.rng, texts), "data": {}}
            refused = refused or not (fault.silent or needs_the_reply(fault.message))
        if not (step.refused or refused or (fault and fault.message == EARLIER)):
            self.last_replies[action.text] = reply
        self._record(action, fault)
        seen = step.observation.model_copy(update=edits)
        return step.model_copy(update={"observation": seen, "refused": refused})

    def filter_observation(self, observation, state):
        reply, self.blocked_reply, self.commands = self.blocked_reply, None, observation.commands
        return observation if reply is None else observation.model_copy(update={"text": reply})

    def _strikes(self, fault, action):
        if action.name not in fault.tools:
            return False
        if fault.only == "accepted" and self.commands and action.text not in self.commands:
            return False
        rate = fault.rate
        if fault.cases:
            rate = fault.rate_given(self.history.facts(action, group_of(fault)))
        if not self.history.faults_in_a_row:
            rate = 1 - (1 - rate) ** self.mirror.scale
        return self.rng.random() < rate

    def _record(self, action, fault):
        if fault or action.message is None:
            self.history.add(action, group_of(fault) if fault and not fault.silent else None)
