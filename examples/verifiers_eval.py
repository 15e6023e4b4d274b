"""Export a folder of stacks. Given a model and its server, evaluate it with verifiers' runner.

python verifiers_eval.py [MODEL BASE_URL]    # The evaluation needs `.[verifiers]`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import envharness as eh

for name, start in {"far": [], "near": ["down", "down", "right", "down", "right"]}.items():
    lake = eh.make(
        "gymnasium",
        id="FrozenLake-v1",
        kwargs={"is_slippery": False, "render_mode": "ansi", "max_episode_steps": 2},
        actions=["left", "down", "right", "up"],
        goal="Move from [your place] to G.",
    )
    eh.save(eh.Setup(lake, start), f"stacks/{name}.yaml")

exported = eh.export_verifiers("stacks", out="lakes", name="rigged-lakes")
print(f"{exported.tasks} tasks are in {exported.out}/")

if sys.argv[1:]:
    model, base_url = sys.argv[1:]
    command = [Path(sys.executable).with_name("vf-eval"), exported.name, "--model", model]
    command += ["--client.base-url", base_url, "--client.api-key-var", "OPENAI_API_KEY"]
    command += ["--sampling.max-tokens", "12", "--max-concurrent", "1", "--run.name", "lakes"]
    # In place of `pip install ./lakes`.
    search_path = os.pathsep.join(filter(None, [exported.out, os.environ.get("PYTHONPATH")]))
    subprocess.run(
        [*command, "--no-rich", "--no-push"],  # Without --no-push, verifiers uploads the run.
        env=os.environ | {"PYTHONPATH": search_path},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    for line in Path("outputs/lakes/traces.jsonl").read_text(encoding="utf-8").splitlines():
        for trace in json.loads(line)["traces"]:
            print(trace["task"]["data"]["name"], trace["rewards"], trace["metrics"])
