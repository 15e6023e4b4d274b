"""Import a checkpoint of the EnvHarness reference, and play its Rules in the sandbox."""

import json
from pathlib import Path

import envharness as eh

RULES = """\
class _Rules(Rules):
    def filter_action(self, action, env_state):
        if action.name == "stop" and len(env_state.current_numbers) > 1:
            return Blocked(reason="Use every number first.")
        return action
"""
PAYS_A_BONUS = RULES + "    def step_reward(self, step_info):\n        return 1.0\n"

Path("checkpoints").mkdir(exist_ok=True)
for name, code in {"every_number": RULES, "bonus": PAYS_A_BONUS}.items():
    checkpoint = {
        "schema_version": 1,
        "env": {"type": "toy24", "state": {"reset_options": {"numbers": [1, 2, 3, 4]}}},
        "harnesses": [{"type": "rules", "state": {"rules_code": code}}],
    }
    Path(f"checkpoints/{name}.json").write_text(json.dumps(checkpoint))

imported = eh.import_reference("checkpoints", out="stacks")
print(imported.refused[0].message)
with eh.load(imported.stacks[0]) as env:
    env.reset()
    print(env.step("stop").observation.text)
