"""A recipe: the model, its prompt and workspace, and how SFT and GRPO train it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from envharness.agents.baselines import Manner
from envharness.agents.card import FINAL, Card, find_model, fingerprint, has_card, read_card
from envharness.agents.conversation import PromptStyle
from envharness.core.documents import read_versioned, validated, with_dotted, write_document
from envharness.core.errors import InputError, unknown
from envharness.core.records import Record
from envharness.training import first_version
from envharness.training.reward import Reward, Weight
from envharness.training.thrift import Thrift
from envharness.workspace.settings import Mode, WorkspaceSpec, WrittenWorkspace

RECIPE_VERSION = 2
RECIPE = "recipe.yaml"
_SHIPPED = Path(__file__).with_name("recipes")

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


class Scratch(Record):
    """A small Qwen3-shaped model, with a tokenizer learnt from the SFT examples."""

    layers: int = Field(default=4, ge=1, le=48)
    width: int = Field(default=128, ge=8, le=2048)
    heads: int = Field(default=4, ge=1, le=64)
    vocabulary: int = Field(default=2048, ge=260, le=65536)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        return self


class Lora(Record):
    rank: int = Field(default=64, ge=1, le=1024)
    alpha: Positive = 128


class TeacherSettings(Manner):
    rollouts: Count = 1


class Optimising(Record):
    lora: Lora | None = None
    """None: train all the weights."""
    learning_rate: Positive = 1e-5
    weight_decay: Weight = 0.01
    save_every: Count = 100


class Sft(Optimising):
    optimiser: Literal["adamw", "muon"] = "adamw"
    epochs: Positive = 4
    batch: Count = 16
    """Rows to a step, over all processes. Turns whose prompts extend each other share a row."""
    micro_batch: Count = 2
    warmup: Share = 0.1


class Grpo(Optimising):
    learning_rate: Positive = 1e-6
    save_every: Count = 5
    updates: Count = 150
    tasks_per_update: Count = 16
    group: int = Field(default=8, ge=2, le=4096)
    replace_after: int = Field(default=0, ge=0, le=4096)
    """Give up a group if this many of its episodes are all won or all lost. 0: never."""
    guide_boost: Positive = 3.0
    """A guide is copied at this many times the learning rate."""
    temperature: Positive = 1.0
    generation_batch: Count = 128
    sampler: Literal["auto", "vllm", "transformers"] = "auto"
    """`auto` is vLLM on a GPU, for as long as it is there and works."""
    vllm_memory: float | None = Field(default=None, gt=0, lt=1)
    """vLLM's share of the GPU while it samples. None: what the trainer leaves."""
    minibatches: Count = 4
    """Optimiser steps to an update. Each takes whole episodes."""
    micro_batch_tokens: Count = 4096
    normalise: bool = False
    """Divide advantages by their group's deviation, which makes a small cost count like a win."""
    needs_a_win: bool = True
    """Leave out a group that nobody won: it can only teach how to lose cheaply."""
    average: Literal["tokens", "episodes"] = "episodes"
    """Over tokens, a long loss outweighs a short win. Over episodes, each counts the same."""
    clip: Share = 0.2
    dual_clip: float = Field(default=3.0, gt=1)
    kl: Weight = 0.01
    kl_estimator: Literal["k3", "log_ratio"] = "k3"
    entropy: Weight = 0.0
    max_grad_norm: Positive = 1.0
    shard: bool = False
    """Spread full weights over the processes. An FSDP config for `accelerate` implies it."""
    reward: Reward = Field(default_factory=Reward)
    thrift: Thrift | None = None

    @model_validator(mode="after")
    def _can_see_a_mix(self) -> Self:
        if self.replace_after == 1:
            raise ValueError("replace_after must be 0, or at least 2: one episode is never mixed")
        return self


class TrainingRecipe(Record):
    model: str | None = None
    """A folder, or a name on the Hub. None: `scratch`."""
    scratch: Scratch = Field(default_factory=Scratch)
    prompt: PromptStyle = Field(default_factory=PromptStyle)
    workspace: WrittenWorkspace = Field(default_factory=WorkspaceSpec)
    constrain: bool = False
    max_steps: Count | None = None
    teacher: TeacherSettings = Field(default_factory=TeacherSettings)
    sft: Sft = Field(default_factory=Sft)
    grpo: Grpo = Field(default_factory=Grpo)

    @model_validator(mode="after")
    def _adapts_a_trained_model(self) -> Self:
        if self.sft.lora and not self.model:
            raise ValueError("sft.lora needs a pretrained model. Name one, or drop it")
        return self

    @property
    def uses_bank(self) -> bool:
        return self.workspace.mode is not Mode.OFF and self.workspace.experience

    def card(self, bank: Path | None) -> Card:
        workspace = self.workspace.model_copy(update={"bank": bank and str(bank)})
        return Card(prompt=self.prompt, workspace=workspace, constrain=self.constrain)

    def overridden(self, settings: Mapping[str, Any]) -> "TrainingRecipe":
        """`settings` have dotted keys, such as `grpo.updates`."""
        data = self.model_dump(mode="json")
        if "grpo.reward.preset" in settings:  # The dump spells out every weight.
            data["grpo"]["reward"] = {}
        return validated(TrainingRecipe, with_dotted(data, settings), "--set")


def read_recipe(name: str | Path) -> TrainingRecipe:
    """One that we ship, by name, or a file."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.yaml")}
    path = shipped.get(str(name), Path(name))
    if not (path.is_file() or path.suffix):
        raise unknown("recipe", str(name), [*shipped, "FILE.yaml"])
    return _read(path)[1]


def _read(path: Path) -> tuple[int, TrainingRecipe]:
    version, data = read_versioned(path, "recipe", [1, RECIPE_VERSION])
    given = {key: value for key, value in data.items() if value is not None}
    return version, validated(TrainingRecipe, given, str(path))


def _own_recipe(model: str) -> TrainingRecipe:
    version, recipe = _read(Path(model, RECIPE))
    if version == RECIPE_VERSION:
        return recipe
    tiny = read_recipe("tiny").model_dump()
    return recipe.overridden(first_version.renewed_defaults(recipe.model_dump(), tiny))


def write_recipe(recipe: TrainingRecipe, folder: Path) -> None:
    write_document(folder / RECIPE, {"version": RECIPE_VERSION, **recipe.model_dump(mode="json")})


def recipe_for(
    model: str, recipe: str | Path | None, settings: Mapping[str, Any] | None
) -> TrainingRecipe:
    """A checkpoint keeps its prompt, workspace and bank, unless `settings` change them."""
    start = whole_model(model)
    if recipe is None and not Path(start, RECIPE).is_file():
        raise InputError(f"{model} holds no recipe of its own. Give --recipe.")
    plan = read_recipe(recipe) if recipe else _own_recipe(start)
    card = dict(read_card(start)) if has_card(start) else {}
    return plan.model_copy(update=card).overridden({**(settings or {}), "model": start})


def as_begun(
    recipe: TrainingRecipe,
    settings: Mapping[str, Any] | None,
    stage: Literal["sft", "grpo"],
    manifest: Path,
    section: str | None = None,
) -> tuple[TrainingRecipe, dict[str, Any]]:
    """The recipe for the folder of `manifest`, and the part of it that a resumed run must share.

    A folder keeps the defaults that it was begun with. `settings` are what the user asked for.
    """
    stored = first_version.stored_settings(manifest, section)
    if stored:
        recipe = recipe.overridden({k: v for k, v in stored.items() if k not in (settings or {})})
    free: dict[str, Any] = {"sft": True, "grpo": True, "teacher": True}
    free[stage] = {"updates", "save_every", "sampler", "vllm_memory"}
    free[stage] |= {"replace_after", "guide_boost", *(() if recipe.grpo.thrift else ["thrift"])}
    fixed = recipe.model_dump(exclude=free | ({"prompt": {"keep_replies"}} if stored else {}))
    fixed["weights"] = recipe.model and fingerprint(recipe.model)
    return recipe, fixed if stored else fixed | {first_version.VERSION_KEY: RECIPE_VERSION}


def whole_model(name: str) -> str:
    found = find_model(name.removeprefix("hf:"))
    if Path(found, "adapter_config.json").is_file():
        raise InputError(
            f"{found} holds only an adapter. Let its run finish, and name its {FINAL} folder."
        )
    return found
