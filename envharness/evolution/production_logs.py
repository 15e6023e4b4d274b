"""Reads `evolve --from`: it diagnoses production's logs, and mirrors their faults."""

from pathlib import Path
from typing import Any, Literal

from envharness.core.documents import parse_document, validated
from envharness.core.errors import InputError
from envharness.core.files import read_text, write_text
from envharness.core.folders import MIRROR
from envharness.core.masking.mask import masked
from envharness.diagnosis.diagnose import diagnose
from envharness.dumps.config import LogOptions
from envharness.evolution.config import NO_DESIGNER, RANDOM, EvolveConfig
from envharness.evolution.production import Production
from envharness.evolution.runner import RoundRunner
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.layers.stack import read_stacks
from envharness.rigger.config import SEARCH
from envharness.rigger.mirror.command import mirror
from envharness.rigger.mirror.result import MirrorResult
from envharness.rigger.targeting import targets_among
from envharness.rollouts.stages import Role, Stage

PRODUCTION_FILE, DIAGNOSIS, _MIRROR = "production.json", "diagnosis.html", "mirror"
_MAX_BYTES = 64 << 20
_WELL_EXPLAINED = 0.8
Sandbox = Literal["process", "docker"]


def check_logs(config: EvolveConfig) -> None:
    """Before anything is written."""
    source = config.start_from
    if source == "-":
        raise InputError("evolve reads the logs more than once. Save them, and give --from a path.")
    if not source or MIRROR.is_at(Path(source)):
        return
    if not any(episode.turns for episode in config.open_dump([source])):
        raise InputError(f"No episode in {source} has steps, so there is nothing to mirror.")


def read_production(
    config: EvolveConfig, base: StackSpec, sandbox: Sandbox, runner: RoundRunner
) -> Production:
    """Diagnoses and mirrors the logs, once for all the rounds."""
    source, path = Path(config.start_from or ""), runner.folder / PRODUCTION_FILE

    def work() -> Stage:
        production, stage = _from_logs(source, config, base, sandbox, runner)
        write_text(path, production.model_dump_json(indent=1) + "\n")
        return stage

    runner.once(path, work)
    return validated(Production, parse_document(read_text(path, _MAX_BYTES), path), str(path))


def _from_logs(
    source: Path, config: EvolveConfig, base: StackSpec, sandbox: Sandbox, runner: RoundRunner
) -> tuple[Production, Stage]:
    if MIRROR.is_at(source):
        return Production(layers=_added_in(source, base)), Stage()
    how: dict[str, Any] = config.values_of(LogOptions) | {"progress": runner.progress}
    found = diagnose(source, html=runner.folder / DIAGNOSIS, **how)
    if config.designer not in (SEARCH, RANDOM, NO_DESIGNER):
        how |= {"designer": config.designer, "model_settings": config.settings_for_designer()}
    with base.build() as env:
        mirrored = mirror(source, env=env, out=runner.folder / _MIRROR, sandbox=sandbox, **how)
    production = Production(
        successes=found.successes,
        failures=found.failures,
        findings=masked([each for each in targets_among(found.findings) if each.confident]),
        faults=mirrored.faults,
        rewordings=len(mirrored.wording),
        rules=next((design.rationale for design in mirrored.designs if design.kept), ""),
        layers=_added_in(runner.folder / _MIRROR, base),
        caveats=[*_unexplained(mirrored), *mirrored.caveats],
    )
    return production, Stage(usage={Role.DESIGNER: mirrored.usage}, stopped=mirrored.stopped)


def _unexplained(mirrored: MirrorResult) -> list[str]:
    whole, explained = mirrored.explained.episodes, mirrored.explained.episodes_mirrored
    if explained >= _WELL_EXPLAINED * whole:
        return []
    advice = "" if mirrored.designs else ", and a model as --designer can write Rules for them"
    return [
        f"The mirror explains only {explained} of {whole} logged episodes, so production may "
        f"differ in ways that are not trained on. `envrigger mirror` lists them{advice}."
    ]


def _added_in(folder: Path, base: StackSpec) -> list[LayerSpec]:
    stack = next(iter(read_stacks(folder).values()))
    if stack.env.name != base.env.name:
        raise InputError(f"{folder} mirrors the env {stack.env.name}, and not {base.env.name}.")
    own = base.as_file_data().layers
    return stack.layers[len(own) :] if stack.layers[: len(own)] == own else stack.layers
