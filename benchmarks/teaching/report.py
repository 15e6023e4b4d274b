"""Turns the records into results.csv, the tables of README.md and the plot."""

import csv
import json
from collections import defaultdict
from statistics import fmean

from matplotlib.figure import Figure

from envharness.experiments.statistics import mean_with_interval

START, MEAN = "start", "mean"
COLUMNS = ("success", "clean_success")
ARMS = {
    START: "#c4c9d1",
    "control": "#7b8494",
    "sft": "#b8922f",
    "random": "#d9a441",
    "aimed": "#1f6feb",
    "oracle": "#2f8f5b",
}
LABELS = {
    START: "before training",
    "control": "GRPO on the clean env",
    "random": "with random layers",
    "aimed": "evolve --from LOGS",
    "oracle": "plain GRPO in the shift itself",
}


def by_task(outcomes):
    return [100 * int(wins) / outcomes["rollouts"] for wins in outcomes["won"]]


def read(folder):
    """results[study][case][arm][seed][column] is a percentage for each task."""
    results = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for path in sorted((folder / "records").glob("*.json")):
        study, case, arm, seed = path.stem.split("-")
        record = json.loads(path.read_text())
        results[study][case][arm][seed] = {column: by_task(record[column]) for column in COLUMNS}
    return results


def write_csv(results, path):
    with path.open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["study", "case", "arm", "seed", *COLUMNS])
        for study, cases in results.items():
            for case, arms in cases.items():
                for arm in filter(lambda arm: arm != START, arms):
                    for seed, columns in arms[arm].items():
                        rates = (round(fmean(columns[column]), 1) for column in COLUMNS)
                        rows.writerow([study, case, arm, seed, *rates])


def averaged(lists):
    return [fmean(values) for values in zip(*lists, strict=True)]


def with_mean(cases):
    """Several cases gain one more: their mean, for the arms and seeds that all of them have."""
    if len(cases) == 1:
        return cases
    mean = defaultdict(dict)
    for arm in ARMS:
        for seed in sorted(set.intersection(*(set(arms.get(arm, ())) for arms in cases.values()))):
            runs = [arms[arm][seed] for arms in cases.values()]
            mean[arm][seed] = {column: averaged(run[column] for run in runs) for column in COLUMNS}
    return {**cases, MEAN: mean}


def rate(runs, column):
    return fmean(fmean(run[column]) for run in runs.values())


def difference(runs, others, column="success"):
    """With two paired 95% intervals: over seeds, and over tasks. One run pairs with every seed."""
    pairs = [(run, others.get(seed) or others["0"]) for seed, run in runs.items()]
    gaps = [[a - b for a, b in zip(x[column], y[column], strict=True)] for x, y in pairs]
    measures = mean_with_interval([*map(fmean, gaps)]), mean_with_interval(averaged(gaps))
    ends = ["{:+z.0f} to {:+z.0f}".format(*each.interval) for each in measures if each.interval]
    return f"{measures[0].value:+z.1f} ({'; '.join(ends)})"


def table(rows):
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def tables(cases):
    cases = with_mean(cases)
    arms = [arm for arm in ARMS if any(arm in each for each in cases.values())]
    rates = [["case", *arms]]
    gaps = [
        ["case", *(f"aimed - {arm}" for arm in arms[1:] if arm != "aimed"), "clean: aimed - start"]
    ]
    for case, runs in cases.items():
        cells = (
            "{:.1f} ({:.1f})".format(*(rate(runs[arm], column) for column in COLUMNS))
            if arm in runs
            else ""
            for arm in arms
        )
        rates.append([case, *cells])
        if "aimed" in runs and START in runs:
            others = (runs.get(arm) for arm in arms[1:] if arm != "aimed")
            gaps.append(
                [case, *(difference(runs["aimed"], each) if each else "" for each in others)]
            )
            gaps[-1].append(difference(runs["aimed"], runs[START], "clean_success"))
    return f"{table(rates)}\n\n{table(gaps)}"


def plot(cases, path):
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    axes, width, cases = figure.subplots(), 0.17, with_mean(cases)
    for place, runs_by_arm in enumerate(cases.values()):
        for number, arm in enumerate(LABELS):
            if not (runs := runs_by_arm.get(arm)):
                continue
            x, seeds = place + (number - 2) * width, [fmean(r["success"]) for r in runs.values()]
            label = None if place else LABELS[arm]
            axes.bar(x, fmean(seeds), 0.92 * width, color=ARMS[arm], label=label)
            axes.text(x, max(seeds) + 2, f"{fmean(seeds):.0f}", ha="center", fontsize=8)
            if len(seeds) > 1:
                axes.plot([x] * len(seeds), seeds, ".", color="black", markersize=3)
    axes.set_xticks(range(len(cases)), [case.replace("_", " ") for case in cases])
    axes.set(ylim=(0, 100), ylabel="unseen games won under the shift (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        loc="outside upper center", ncols=5, frameon=False, fontsize=8.5, columnspacing=1.2
    )
    figure.savefig(path, dpi=110)


def report(folder):
    results = read(folder)
    write_csv(results, folder / "results.csv")
    if "field" in results:
        plot(results["field"], folder / "field.png")
    return "\n\n".join(f"{study}\n\n{tables(cases)}" for study, cases in results.items())
