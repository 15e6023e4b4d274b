# Up to three vouchers time out, stored or not, and the list of vouchers tells which.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-01
layers:
  - rules:
      source: |
        class LostConfirmations(Rules):
            TEXT = "Error: no answer from the voucher service. The voucher may have been issued."

            def on_reset(self, state):
                self.left = 3

            def strikes(self, action, rate):
                hit = action.name == "issue_voucher" and self.left > 0 and self.rng.random() < rate
                self.left -= hit
                return hit

            def filter_action(self, action, state):
                return Blocked(self.TEXT) if self.strikes(action, 0.15) else action

            def modify_transition(self, action, step, state):
                if step.refused or not self.strikes(action, 0.35):
                    return step
                seen = step.observation.model_copy(update={"text": self.TEXT})
                return step.model_copy(update={"observation": seen})
