"""A model that reads a stack's layers for hints that no script could follow. It can only veto."""

from pydantic import BaseModel

from envharness.agents.prompting import opening_text
from envharness.core.errors import ProviderError
from envharness.core.masking.mask import excerpt, masked
from envharness.core.templates import render
from envharness.diagnosis.transcripts import as_data
from envharness.layers.spec import StackSpec
from envharness.models.chat import Model
from envharness.models.structured import ask
from envharness.rigger.gates.bench import without_steering
from envharness.rigger.records import Proposal


class _Review(BaseModel):
    reason: str
    veto: bool


class Reviewer:
    """It is not told the designer's rationale, which could talk it round."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._verdicts: dict[str | None, str | None] = {}

    def veto_of_a_design(self, proposal: Proposal, spec: StackSpec) -> str | None:
        """Once for all its strengths. One that was accepted for another task was reviewed there."""
        if proposal.reused_from or not any(layer.rules for layer in proposal.layers):
            return None
        if proposal.design not in self._verdicts:
            given = len(spec.layers) - len(proposal.layers)
            try:
                self._verdicts[proposal.design] = self.veto(spec, spec.task or "", given)
            except ProviderError as error:
                if not error.was_reply:
                    raise
                self._verdicts[proposal.design] = None  # A reply that says nothing is no veto.
        return self._verdicts[proposal.design]

    def veto(self, spec: StackSpec, task: str, given: int = 0) -> str | None:
        """Its reason, if it vetoes the layers after the first `given`."""
        with without_steering(spec.with_layers(spec.layers[:given]), given).build() as env:
            opening = env.reset(task, seed=0)
        layers = [
            {"layer": str(layer), "code": layer.settings.listing()}
            for layer in spec.with_layers(spec.layers[given:]).all_layers()
        ]
        shown = {
            "policy": excerpt(opening.system_prompt, 4000),
            "opening": excerpt(opening_text(opening), 4000),
            "tools": [tool.name for tool in opening.tools],
        }
        task_data, layers_data = map(as_data, masked((shown, layers)))
        prompt = render("rigger/prompts/reviewer.j2", task=task_data, layers=layers_data)
        review, _ = ask(self._model, [{"role": "user", "content": prompt}], _Review, tries=1)
        return f"The reviewer vetoed it: {excerpt(review.reason, 600)}" if review.veto else None
