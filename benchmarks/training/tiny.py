"""Evaluates the `tiny` recipe's SFT model, and GRPO runs from it, on every validation game.

Run the two training commands first: see README.md. It resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from transformers import set_seed

import envharness as eh
from envharness.agents.card import find_model, read_card
from envharness.core.stats import wilson
from envharness.models.local.loading import load_model, load_tokenizer
from envharness.models.local.tokens import ChatTokenizer
from envharness.training.mixture import Draw, Lane
from envharness.training.recipe import recipe_for
from envharness.training.rollouts import Policy
from envharness.training.scratch import new_model
from envharness.workspace.settings import WorkspaceSpec
from envharness.workspace.views import meta_actions

SPLITS = ("valid_seen", "valid_unseen")
TURNS = 50


def evaluated(model, split, out):
    how = {"split": split, "max_steps": TURNS, "concurrency": 32}
    result = eh.run("alfworld", agent=f"hf:{model}", out=out, **how)
    assert not result.errors, result.error_messages
    return list(eh.read_run(out))


def in_one_batch(model, tokenizer, card, temperature, split):
    """The trainer's way to play, which gives what `run` gives in far less time."""
    lane = Lane("", "alfworld", lambda: eh.make("alfworld", split=split), [], 1)
    draws = [Draw(n, lane, task, 0, n) for n, task in enumerate(lane.build().tasks())]
    policy = Policy(model, ChatTokenizer.of(model, tokenizer), card, temperature, TURNS)
    return [rollout.episode for rollout in policy.roll_out(draws)]


def variants(sft, grpo):
    """Each one's name, model, tokenizer, card and temperature."""
    folder = find_model(str(grpo))
    card, tokenizer = read_card(folder), load_tokenizer(folder)
    set_seed(0)
    untrained = new_model(recipe_for(str(sft), None, None).scratch, tokenizer, 4096)
    bare = card.model_copy(update={"workspace": WorkspaceSpec(mode="off")})
    yield (
        "GRPO, no mask",
        load_model(folder),
        tokenizer,
        card.model_copy(update={"constrain": False}),
        0,
    )
    yield "untrained", untrained, tokenizer, card, 0
    yield "untrained, sampled", untrained, tokenizer, card, 1
    yield "untrained, sampled, no workspace", untrained, tokenizer, bare, 1


def row(name, episodes_by_split):
    cells = []
    for episodes in episodes_by_split:
        wins = sum(episode.score.success for episode in episodes)
        low, high = wilson(wins, len(episodes))
        cells.append(
            f"{wins / len(episodes):.1%} ({wins}/{len(episodes)}; {low:.0%} to {high:.0%})"
        )
    every = [episode for episodes in episodes_by_split for episode in episodes]
    calls = fmean(meta_actions(episode).total() for episode in every)
    turns = fmean(len(episode.turns) for episode in every)
    return f"| {name} | {' | '.join(cells)} | {calls:.2f} | {turns:.1f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sft", type=Path)
    parser.add_argument("grpo", type=Path, nargs="+", help="One for each seed.")
    parser.add_argument("--controls", action="store_true", help="Also unmasked and untrained.")
    parser.add_argument("--out", type=Path, default=Path("runs/tiny-evaluation"))
    options = parser.parse_args()
    print("| model | seen | unseen | meta-actions | turns |\n|---|---|---|---|---|")
    for model in (options.sft, *options.grpo):
        played = [evaluated(model, s, options.out / f"{model.name}-{s}") for s in SPLITS]
        print(row(model.name, played), flush=True)
    if not options.controls:
        return
    kept = options.out / "variants.json"
    rows = json.loads(kept.read_text()) if kept.exists() else {}
    for name, *policy in variants(options.sft, options.grpo[0]):
        if name not in rows:
            rows[name] = row(name, [in_one_batch(*policy, split) for split in SPLITS])
            kept.write_text(json.dumps(rows))
        print(rows[name], flush=True)


if __name__ == "__main__":
    main()
