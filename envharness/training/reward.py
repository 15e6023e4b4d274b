"""An episode's reward: EvoHarness-RL's formula, and prices for meta-actions and tokens."""

import itertools
import math
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from envharness.core.errors import unknown
from envharness.core.records import Episode, Outcome, Record, Turn
from envharness.workspace.verbs import VERBS
from envharness.workspace.views import answered_verb, meta_actions

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "success": {"efficiency": 0, "diversity": 0, "repeat": 0, "invalid": 0},
}


class Reward(Record):
    """The defaults are the paper's, for ALFWorld. Only the verifier says what is a success."""

    success: Weight = 10.0
    efficiency: Weight = 1.0
    """For the share of the step budget that a win leaves unspent."""
    diversity: Weight = 1.0
    diversity_measure: Literal["verb_ratio", "bpe_coverage"] = "verb_ratio"
    diversity_updates: int = Field(default=150, ge=1)
    """The diversity term falls to 0 over this many updates, on a cosine."""
    repeat: Weight = 0.1
    max_repeats: int = Field(default=10, ge=0)
    invalid: Weight = 0.1
    meta_action_price: Weight | dict[Literal["track", "commit", "recall", "note"], Weight] = 0.0
    """For every verb, or by verb. One that is left out is free."""
    token_price: Weight = 0.0
    """For each token that the policy writes."""
    prompt_token_price: Weight = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, fields: Any) -> Any:
        fields = {"preset": fields} if isinstance(fields, str) else fields
        if not isinstance(fields, dict) or "preset" not in fields:
            return fields
        if (name := str(fields["preset"])) not in PRESETS:
            raise ValueError(str(unknown("reward preset", name, PRESETS)).removesuffix("."))
        return PRESETS[name] | {key: value for key, value in fields.items() if key != "preset"}

    def of(self, episode: Episode, max_steps: int, update: int) -> float | None:
        """None for an error, which says nothing of the policy. `update` counts finished ones."""
        if episode.outcome not in (Outcome.SUCCESS, Outcome.FAILURE):
            return None
        won, turns = episode.outcome is Outcome.SUCCESS, episode.turns
        texts = [" ".join(turn.action.text.casefold().split()) for turn in turns]
        repeats = sum(last == text != "" for last, text in itertools.pairwise(texts))
        fading = (1 + math.cos(math.pi * min(update / self.diversity_updates, 1))) / 2
        return (
            self.success * won
            + self.efficiency * won * max(0, 1 - len(turns) / max_steps)
            + self.diversity * fading * self._diversity(episode)
            - self.repeat * min(repeats, self.max_repeats)
            - self.invalid * sum(turn.refused for turn in turns)
            - sum(self._price_of(verb) * calls for verb, calls in meta_actions(episode).items())
            - self.token_price * episode.usage.output_tokens
            - self.prompt_token_price * episode.usage.input_tokens
        )

    def _price_of(self, verb: Any) -> float:
        price = self.meta_action_price
        return price.get(verb, 0.0) if isinstance(price, dict) else price

    def _diversity(self, episode: Episode) -> float:
        if self.diversity_measure == "bpe_coverage":
            return len(meta_actions(episode)) / len(VERBS)
        verbs = [_verb(turn) for turn in episode.turns if turn.action.text.strip()]
        return len(set(verbs)) / len(verbs) if verbs else 0.0


def _verb(turn: Turn) -> str:
    return answered_verb(turn.observation) or turn.action.name.casefold().partition("[")[0]
