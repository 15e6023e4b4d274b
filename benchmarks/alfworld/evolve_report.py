"""The study's tables, evolve.csv and evolve.png, from the records of its finished runs."""

import csv
from collections import Counter
from statistics import fmean

from matplotlib.figure import Figure

from envharness.experiments.statistics import Attempt, compare, mean_with_interval

SPLITS = ("seen", "unseen")
COLOURS = ("#333333", "#0072B2", "#E69F00", "#009E73", "#CC79A7")


def success(outcomes):
    return 100 * fmean(map(int, outcomes["won"])) / outcomes["rollouts"]


def calls(sets):
    return fmean(sets[split]["meta_actions"] for split in SPLITS)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def label(name, arm):
    return f"{name} (exploratory)" if arm.get("exploratory") else name


def means_table(arms, names):
    def row(title, tests):
        cells = [f"{fmean(success(sets[name]) for sets in tests):.1f}" for name in names]
        return [title, len(tests), *cells, f"{fmean(map(calls, tests)):.1f}"]

    starts, rows = {}, []
    for name, (arm, runs) in arms.items():
        builds = {run["start"]: run["tests"]["start"] for run in runs.values()}
        starts.setdefault(arm["start"], {}).update(builds)
        rows.append(row(label(name, arm), [run["tests"]["end"] for run in runs.values()]))
    first = [row(f"SFT start, {name}", [*builds.values()]) for name, builds in starts.items()]
    return table(["arm", "runs", *names, "meta-actions"], first + rows)


def with_intervals(gaps, *others):
    """The mean of the seeds' gaps, its interval over seeds, and then any other."""
    ranges = [
        " to ".join(f"{end:+z.1f}" for end in ends) if ends else "one seed"
        for ends in (mean_with_interval(gaps).interval, *others)
    ]
    return f"{fmean(gaps):+z.1f} ({'; '.join(ranges)})"


def difference(pairs):
    """Points, with an interval over seeds and then one over games."""
    gaps = [success(ours) - success(theirs) for ours, theirs in pairs]
    sides = [
        {
            (str(game), seed * outcomes["rollouts"] + rollout): Attempt(rollout < int(wins), 0)
            for seed, outcomes in enumerate(side)
            for game, wins in enumerate(outcomes["won"])
            for rollout in range(outcomes["rollouts"])
        }
        for side in zip(*pairs, strict=True)
    ]
    return with_intervals(gaps, [100 * end for end in compare(*sides, ()).success.interval])


def differences_table(arms, names):
    rows = []
    for name, (arm, runs) in arms.items():
        other = arm.get("against")
        theirs = arms[other][1] if other in arms else {}
        pairs = [(run, theirs[seed]) for seed, run in runs.items() if seed in theirs]
        cases = [(f"{label(name, arm)} - {other}", pairs, "end", "end")]
        if arm.get("at_half"):
            cases.append((f"{name} at half its episodes - {other}", pairs, "half", "end"))
        if not other:
            cases = [(f"{name} - its start", [(r, r) for r in runs.values()], "end", "start")]
        for title, paired, ours, others in cases:
            tests = [(a["tests"][ours], b["tests"][others]) for a, b in paired]
            if tests:
                cells = [
                    difference([(a[each], b[each]) for a, b in tests])
                    if each in tests[0][0]
                    else ""
                    for each in names
                ]
                cells.append(with_intervals([calls(a) - calls(b) for a, b in tests]))
                same_start = sum(a["start"] == b["start"] for a, b in paired)
                rows.append([title, f"{len(tests)} ({same_start})", *cells])
    return table(["difference", "seeds (from the same start)", *names, "meta-actions"], rows)


def training_table(arms):
    """What the budget went on, and how much there was to learn from it. Sums over seeds."""

    def percent(part, whole):
        return f"{100 * part / whole:.1f}" if whole else ""

    rows = []
    for name, (arm, runs) in arms.items():
        rounds = [each for run in runs.values() for each in run["rounds"]]
        original, rigged = (
            sum((Counter(each[kind]) for each in rounds), Counter())
            for kind in ("on_original", "on_rigged")
        )
        spent = sum(run["rounds"][-1]["spent"] for run in runs.values())
        row = [label(name, arm), percent(spent - (original + rigged)["episodes"], spent)]
        row.append(percent(rigged["episodes"], spent))
        for part, whole in (("successes", "episodes"), ("mixed", "groups")):
            row += [percent(tally[part], tally[whole]) for tally in (original, rigged)]
        rows.append(row)
    header = ["training, in percent", "budget: survey and rig", "budget: rigged tasks"]
    header += [f"{what}: {on}" for what in ("won", "mixed groups") for on in ("original", "rigged")]
    return table(header, rows)


def write_csv(arms, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["arm", "seed", *SPLITS, "episodes"])
        for name, (_, runs) in arms.items():
            for seed, run in runs.items():
                rates = [f"{success(run['tests']['end'][split]):.1f}" for split in SPLITS]
                writer.writerow([name, seed, *rates, run["rounds"][-1]["spent"]])


def plot(arms, path):
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    panels = {f"Success on {s} games (%)": lambda sets, s=s: success(sets[s]) for s in SPLITS}
    panels["Meta-actions in an episode"] = calls
    for axes, (title, measure) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for colour, (name, (arm, runs)) in zip(COLOURS, arms.items(), strict=False):
            xs = [[each["spent"] for each in run["rounds"]] for run in runs.values()]
            ys = [[measure(each["sets"]) for each in run["rounds"]] for run in runs.values()]
            for x, y in zip(xs, ys, strict=True):
                axes.plot(x, y, color=colour, alpha=0.2, linewidth=0.8)
            means = ([*map(fmean, zip(*values, strict=True))] for values in (xs, ys))
            style = "--" if arm.get("exploratory") else "-"
            axes.plot(*means, style, color=colour, marker="o", label=f"{name} ({len(runs)})")
        axes.set(title=title, xlabel="episodes, with those spent on rigging")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    title = "Means (number of seeds). Faint lines are single runs, and dashed arms are exploratory."
    handles = axes.get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=5, frameon=False, title=title)
    figure.savefig(path, dpi=100)


def report(protocol, records, folder):
    planned = sum(len(arm["seeds"]) for arm in protocol["arms"].values())
    summary = f"{len(records)} of {planned} runs have finished"
    if not records:
        return f"{summary}."
    arms = {
        name: (arm, runs)
        for name, arm in protocol["arms"].items()
        if (runs := {record["seed"]: record for record in records if record["arm"] == name})
    }
    write_csv(arms, folder / "evolve.csv")
    plot(arms, folder / "evolve.png")
    sets = list(protocol["tests"])
    audits = [each["audit"] for record in records for each in record["rounds"] if each["audit"]]
    summary += (
        f", in {sum(record['seconds'] for record in records) / 3600:.1f} hours of one core. "
        f"The audit flagged {audits.count('exploits')} of {len(audits)} rounds."
    )
    tables = means_table(arms, sets), differences_table(arms, sets), training_table(arms)
    return "\n\n".join([summary, *tables])
