"""Trains each arm of each study. All of it resumes, and what arms share is made once."""

import hashlib
import json
import random
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

import envharness as eh
from benchmarks.mirror.fidelity import as_chat
from benchmarks.teaching.orders import Production
from benchmarks.teaching.shifts import SHIFTS
from envharness.workspace.views import without_workspace

DESIGNERS = {"control": "none", "sft": "none", "oracle": "none", "random": "random"}
AT_ONCE = 32
MIRRORS = Path(__file__).with_name("mirrors")
"""A model wrote these from the logs. They are kept, so that a rerun needs no model."""


class Practice(eh.Rules):
    """The shift that pilots play, so that nothing is tuned on the four that count."""

    def filter_action(self, action, state):
        fails = action.name in ("take", "open", "move") and self.rng.random() < 0.5
        return eh.Blocked() if fails else action


FAULTS = {**SHIFTS, "practice": Practice, "timeouts": Production}


def digest(data):
    return hashlib.blake2b(json.dumps(data, sort_keys=True).encode(), digest_size=5).hexdigest()


def as_logged(episode):
    """What passed between the agent and the env, with the commands that it could choose from."""

    def with_commands(seen):
        listed = "".join(f"\n- {command}" for command in seen.commands or ())
        text = f"{seen.text}\nADMISSIBLE COMMANDS:{listed}" if listed else seen.text
        return seen.model_copy(update={"text": text})

    episode, _ = without_workspace(episode)
    turns = [
        t.model_copy(update={"observation": with_commands(t.observation)}) for t in episode.turns
    ]
    return episode.model_copy(update={"first": with_commands(episode.first), "turns": turns})


@dataclass(frozen=True)
class Study:
    name: str
    protocol: dict
    out: Path

    @property
    def plan(self):
        return self.protocol["studies"][self.name]

    @property
    def start_arguments(self):
        return self.protocol["starts"][self.plan["start"]]

    @property
    def digest(self):
        shared = {key: self.protocol[key] for key in ("temperature", "logged_episodes", "settings")}
        return digest([shared, self.start_arguments, self.plan])

    def world(self, split, case=None):
        """The clean env, or the env with the faults of `case`."""
        env = eh.make(self.start_arguments["env"], split=split)
        return FAULTS[case](env) if case in FAULTS else env

    def tasks(self, split, *, left_out):
        """Those of the type that the start was not taught, or all the others."""
        without = self.start_arguments.get("without")
        with self.world(split) as env:
            return [task for task in env.tasks() if (env.task_type(task) == without) == left_out]

    def play(self, model, env, out, **how):
        """It plays as it does in training."""
        sampling = eh.ModelSettings(temperature=self.protocol["temperature"])
        how |= {"model_settings": sampling, "concurrency": AT_ONCE, "retry_errors": True}
        with env, FileLock(f"{out}.lock"):
            result = eh.run(env, agent=f"hf:{model}", out=out, **how)
        if result.errors:
            raise RuntimeError(f"{out} holds errors, such as: {result.commonest_error}")
        return sorted(eh.read_run(out), key=lambda episode: episode.id)

    def start(self):
        folder, arguments = self.out / "starts" / self.plan["start"], dict(self.start_arguments)
        if arguments.pop("without", None):
            arguments["tasks"] = self.tasks("train", left_out=False)
        with FileLock(f"{folder}.lock"):
            if not (folder / "model").exists():
                eh.train_sft(split="train", out=folder, **arguments)
        return folder / "model"

    def logs(self, case):
        """Chat messages and outcomes: no task's id, no seed, and no mark on a fault."""
        path, count = self.out / "logs" / f"{case}.jsonl", self.protocol["logged_episodes"]
        played = self.play(
            self.start(), self.world("train", case), path.with_suffix(""), tasks=count
        )
        chats = (as_chat(as_logged(episode), with_task=False) for episode in played)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                path.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
        return path

    def demonstrations(self):
        """The solver's wins, on training games of the type that the start lacks."""
        folder, count = self.out / "demonstrations", self.plan["demonstrations"]
        tasks = random.Random(0).sample(self.tasks("train", left_out=True), count)
        with self.world("train") as env, FileLock(f"{folder}.lock"):
            assert eh.run(env, agent="scripted", tasks=tasks, out=folder).successes == count
        return folder

    def trained(self, case, arm, seed, held_out=()):
        """`held_out` are training tasks that a pilot tests on."""
        settings, given, model = dict(self.protocol["settings"]), {}, self.start()
        settings |= self.plan.get("settings", {})
        if arm == "aimed":
            settings |= self.plan.get("aimed", {})
            if self.name == "no_signal":
                given["demonstrations"] = self.demonstrations()
            elif self.name == "field" and (mirror := MIRRORS / case).exists():
                given["start_from"] = mirror
            elif self.name != "saturated":
                given["start_from"] = self.logs(case)
        # A run's folder follows from all that it is given, so studies share their controls.
        shift = case if arm == "oracle" else None
        inputs = [self.plan["start"], self.plan["episodes"], settings, str(given), shift, held_out]
        inputs.append(self.plan["sft"] if arm == "sft" else None)
        folder = self.out / "runs" / f"{arm}-{seed}-{digest(inputs)}"
        with self.world("train", shift) as env, FileLock(f"{folder}.lock"):
            if arm == "sft":
                model = self._taught(model, seed, Path(f"{folder}-sft"))
            result = eh.evolve(
                env,
                agent=f"hf:{model}",
                tasks=[task for task in env.tasks() if task not in held_out] if held_out else None,
                designer=DESIGNERS.get(arm, "search"),
                rounds=1,
                episodes=self.plan["episodes"],
                settings=settings,
                seed=seed,
                out=folder,
                **given,
            )
        if result.stopped:
            raise RuntimeError(f"{folder}: {result.stopped}")
        return result

    def _taught(self, model, seed, out):
        if not (out / "model").exists():
            how = {"recipe": model / "recipe.yaml", "settings": self.plan["sft"], "seed": seed}
            eh.train_sft(model=str(model), dumps=self.demonstrations(), out=out, **how)
        return out / "model"
