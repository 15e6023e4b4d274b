"""Counts each detector's findings in ReAct's log of 500 WebShop episodes, half by half.

    python benchmarks/webshop/real_log.py ../shared/data/dumps/react_text/react_webshop_stdout.log

The detectors' rules for people's sentences were developed on the first half.
"""

import argparse
from collections import Counter
from pathlib import Path

from envharness.dumps.reading import Dump
from envharness.envs.webshop.detectors import DETECTORS

OUTCOMES = ("failure", "success", "unknown")


def row(name, halves, shows):
    counts = (Counter(episode.outcome for episode in half if shows(episode)) for half in halves)
    cells = (" / ".join(str(count[outcome]) for outcome in OUTCOMES) for count in counts)
    print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    episodes = list(Dump([parser.parse_args().log]))
    halves = episodes[: len(episodes) // 2], episodes[len(episodes) // 2 :]
    print("| Failures / successes / no outcome | First half | Second half |")
    row("All episodes", halves, lambda episode: True)
    for detector in DETECTORS:
        row(f"`{detector.mode}`", halves, detector.find)


if __name__ == "__main__":
    main()
