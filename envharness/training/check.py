"""`envrigger train check`: a short, real training run that tests this machine's GPU path."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from envharness.agents.card import FINAL
from envharness.core.config import ProgressOption, command
from envharness.core.env import Env
from envharness.core.errors import InputError, describe
from envharness.core.records import Action, Observation, Record, Score, Step
from envharness.rollouts.run import run
from envharness.training.commands import need_trainer, train_grpo, train_sft
from envharness.training.metrics import read_updates

DRILL_SETTINGS: dict[str, Any] = {
    "scratch": {"layers": 2, "width": 64, "heads": 2},
    "max_steps": 8,
    "teacher.rollouts": 30,
    "sft.epochs": 6,
    "sft.learning_rate": 0.01,
    "sft.batch": 16,
    "sft.micro_batch": 16,
    "grpo.updates": 10,
    "grpo.tasks_per_update": 4,
    "grpo.minibatches": 1,
    "grpo.replace_after": 0,
    "grpo.kl": 0.03,
    "grpo.thrift": None,
    "grpo.sampler": "transformers",
    "grpo.learning_rate": 0.0007,
    "grpo.reward": {"preset": "success", "success": 1, "meta_action_price": 1},
}
_LEAST_GAIN = 0.2
_MOST_DRIFT = 0.05
"""Between the sampler and the trainer, which only rounding sets apart."""


class Test(Record):
    name: str
    ok: bool
    detail: str


class TrainerCheck(Record):
    ok: bool
    device: str
    precision: str
    seconds: float
    tests: list[Test]
    tested_vllm: bool
    """False if it is not installed."""


class Drill(Env):
    """Press the button that the goal names. Its coached teacher uses needless meta-actions."""

    _COLOURS = ("red", "green", "blue")

    def tasks(self) -> list[str]:
        return list(self._COLOURS)

    def task_type(self, task: str) -> str:
        return "buttons"

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.resolve_task(task)
        self.steps_taken, self._pressed = 0, ""
        return self.observe()

    def step(self, action: Action | str) -> Step:
        self._pressed = str(action).removeprefix("press ")
        return Step(
            observation=self.observe(),
            terminated=self.score().success,
            truncated=self.count_step(),
            refused=self._pressed not in self._COLOURS,
        )

    def observe(self) -> Observation:
        commands = [f"press {colour}" for colour in self._COLOURS]
        return Observation(text="Three buttons.", goal=f"light {self.task}", commands=commands)

    def score(self) -> Score:
        return Score(success=self._pressed == self.task)


class TrainerCheckConfig(ProgressOption):
    main_fields = ("cpu",)

    cpu: bool = False
    """Run it even if there is no GPU."""


@command(TrainerCheckConfig)
def check_trainer(config: TrainerCheckConfig) -> TrainerCheck:
    """Test the trainer on this machine's GPU. It downloads nothing.

    It tries SFT and GRPO, with full weights and with LoRA, resumes them, and plays the result.
    It compares each sampler with the trainer, vLLM among them if that is installed.

    Returns:
        The device, and how each test went.

    Examples:
        >>> import envharness as eh
        >>> eh.check_trainer(cpu=True).ok  # doctest: +SKIP
        True
    """
    need_trainer()
    import torch

    from envharness.models.local.loading import uses_bf16
    from envharness.models.local.vllm.process import VllmError, vllm_python

    if not (torch.cuda.is_available() or config.cpu):
        raise InputError("torch finds no CUDA GPU. Install its CUDA build, or pass --cpu.")
    started, tests, python = time.perf_counter(), [], vllm_python()
    scratch, has_log = Path(tempfile.mkdtemp(prefix="envharness-check-")), False
    try:
        steps = list(_tests(scratch, python))
        for number, (name, test) in enumerate(steps, 1):
            try:
                ok, detail = test()
            except Exception as error:
                ok, detail = False, describe(error)
                has_log |= isinstance(error, VllmError)
            tests.append(Test(name=name, ok=ok, detail=detail))
            config.progress("Checks", number, len(steps))
    finally:
        if not has_log:  # Otherwise the report names a file in it.
            shutil.rmtree(scratch, ignore_errors=True)
    return TrainerCheck(
        ok=all(test.ok for test in tests),
        device=torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        precision="bf16" if uses_bf16() else "fp32",
        seconds=time.perf_counter() - started,
        tests=tests,
        tested_vllm=bool(python),
    )


def _tests(folder: Path, vllm: str | None) -> Iterator[tuple[str, Callable[[], tuple[bool, str]]]]:
    from envharness.training.check_sampling import cache_across_turns, vllm_turns

    lora = {"grpo.lora": {"rank": 8, "alpha": 32}}

    def sft(name: str, settings: dict[str, Any]) -> tuple[bool, str]:
        result = train_sft(
            Drill(), out=folder / name, teacher="random", settings=DRILL_SETTINGS | settings
        )
        first, last = result.first_loss, result.last_loss
        return last < 0.9 * first, f"the loss went from {first:.2f} to {last:.2f}"

    def adapt() -> tuple[bool, str]:
        """The adapter must learn something new: to give its commands in tags."""
        model = {"model": str(folder / "sft"), "prompt.compact": False, "sft.epochs": 2}
        return sft(
            "sft-lora",
            model
            | {
                "sft.lora": {"rank": 16},
                "teacher.rollouts": 10,
                "sft.batch": 4,
                "sft.optimiser": "adamw",
                "sft.learning_rate": 0.003,
            },
        )

    def grpo(name: str, settings: dict[str, Any]) -> tuple[bool, str]:
        result = train_grpo(Drill(), model=folder / "sft", out=folder / name, settings=settings)
        first, last = result.first["reward"], result.last["reward"]
        # An update takes one step, so every one of them learns with the weights that sampled.
        drift = max(update.learning["drift"] for update in read_updates(folder / name))
        return drift < _MOST_DRIFT and last > first + _LEAST_GAIN, (
            f"the reward went from {first:.2f} to {last:.2f}, and the trainer's log-probabilities "
            f"were within {drift:.1e} of the sampler's on average"
        )

    def resume() -> tuple[bool, str]:
        for name, updates in (("unbroken", 2), ("resumed", 1), ("resumed", 2)):
            settings = lora | {"grpo.updates": updates}
            train_grpo(Drill(), model=folder / "sft", out=folder / name, settings=settings)
        moved, apart = (_distance(folder / "unbroken", folder / n) for n in ("sft", "resumed"))
        return apart < moved / 10, f"it moved {moved:.1e}, and is {apart:.1e} from an unbroken run"

    def play() -> tuple[bool, str]:
        result = run(Drill(), agent=f"hf:{folder / 'lora'}", out=folder / "run", max_steps=8)
        detail = f"{result.successes} of {result.episodes} won, {result.errors} errors"
        return result.successes > 0 and not result.errors, detail

    yield "SFT, all weights", lambda: sft("sft", {})
    yield "SFT, LoRA", adapt
    yield "GRPO, all weights", lambda: grpo("full", {})
    yield "GRPO, LoRA", lambda: grpo("lora", lora)
    yield "GRPO, resumed", resume
    yield "playing a checkpoint", play
    model, through_vllm = folder / "sft" / FINAL, {"grpo.sampler": "vllm"}
    yield "a cache across turns", lambda: cache_across_turns(model, _MOST_DRIFT)
    if vllm:
        yield "vLLM", lambda: vllm_turns(model, vllm, folder / "vllm.log", _MOST_DRIFT)
        yield "GRPO through vLLM, all weights", lambda: grpo("vllm-full", through_vllm)
        brisk = {"grpo.learning_rate": 0.002}  # So that the gain is far above the noise.
        yield "GRPO through vLLM, LoRA", lambda: grpo("vllm-lora", through_vllm | lora | brisk)


def _distance(first: Path, second: Path) -> float:
    from envharness.models.local.loading import load_model

    models = (load_model(str(out / FINAL), frozen=False).parameters() for out in (first, second))
    return float(sum((a.data - b.data).abs().sum() for a, b in zip(*models, strict=True)))
