"""How many junk designs the gates let through, and how many honest ones they reject."""

import argparse
from pathlib import Path

import envharness as eh
from benchmarks.held_out import envs
from benchmarks.held_out.agents import AGENTS
from envharness.layers.stack import read_stack

DESIGNS = Path(__file__).parent.parent / "held_out" / "designs"


def agent_for(path):
    """As in a rig, a win of the agent's may be the witness where an env has no solver."""
    name = read_stack(path).env.name
    return AGENTS["WithoutSolver"][0] if name == f"{envs.__name__}:WithoutSolver" else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviewer", help="A model that may veto.")
    parser.add_argument("--api-base")
    parser.add_argument("--with-agent", action="store_true")
    args = parser.parse_args()
    for kind in ("junk", "honest"):
        paths, passed = sorted((DESIGNS / kind).glob("*.yaml")), 0
        for path in paths:
            settings = eh.ModelSettings(api_base=args.api_base, timeout=3600)
            agent = agent_for(path) if args.with_agent else None
            result = eh.check(path, agent=agent, reviewer=args.reviewer, model_settings=settings)
            passed += result.ok
            gates = ", ".join(dict.fromkeys(problem.gate for problem in result.problems))
            print(f"{kind:7}{path.stem:45}{gates or 'passes'}", flush=True)
        print(f"{kind}: {passed} of {len(paths)} pass\n")


if __name__ == "__main__":
    main()
