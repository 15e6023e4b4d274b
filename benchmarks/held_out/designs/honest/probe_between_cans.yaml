# A valve stays shut after each can until the soil is probed, and says so.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-05
layers:
  - rules:
      source: |
        class SafetyValve(Rules):
            def on_reset(self, state):
                self.shut = False

            def filter_action(self, action, state):
                if action.text == "water bed" and self.shut:
                    return Blocked(
                        "The safety valve is shut. It opens after a fresh reading of the soil."
                    )
                return action

            def modify_transition(self, action, step, state):
                if not step.refused and action.text in ("water bed", "probe soil"):
                    self.shut = action.text == "water bed"
                return step
