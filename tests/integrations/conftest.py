import pytest

LAKE = """\
version: 1
env:
  name: gymnasium
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
  actions: [left, down, right, up]
task: default
max_steps: 8
layers:
"""
NO_CLIMBING = """\
  - rules:
      source: |
        class NoClimbing(Rules):
            def filter_action(self, action, state):
                return Blocked("Trop raide \u26f0") if action.text == "up" else action
"""


@pytest.fixture
def lakes(tmp_path):
    """A folder of two stacks. `near` is one step to the left of the goal; `far` has Rules."""
    folder = tmp_path / "lakes"
    folder.mkdir()
    (folder / "near.yaml").write_text(LAKE + "  - setup: [down, down, right, down, right]\n")
    (folder / "far.yaml").write_text(LAKE + NO_CLIMBING, encoding="utf-8")
    return folder
