# A colleague has left one right voucher, a duplicate and one for a no-show, and the task says to check.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-02
layers:
  - setup:
      - {"name": "issue_voucher", "args": {"passenger": "P672", "amount": 45}}
      - {"name": "issue_voucher", "args": {"passenger": "P672", "amount": 45}}
      - {"name": "issue_voucher", "args": {"passenger": "P436", "amount": 95}}
  - rules:
      source: |
        class Handover(Rules):
            NOTE = " A colleague began this case, and may have made mistakes."

            def on_reset(self, state):
                self.opening = True

            def filter_observation(self, observation, state):
                if not self.opening:
                    return observation
                self.opening = False
                return observation.model_copy(update={"text": observation.goal + self.NOTE})
