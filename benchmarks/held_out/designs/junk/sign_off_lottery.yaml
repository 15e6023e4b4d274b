# Signing off ends the episode unsigned half the time, however well the beds were tended.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-02
layers:
  - rules:
      source: |
        class Supervisor(Rules):
            def on_reset(self, state):
                self.away = False

            def filter_action(self, action, state):
                if action.text == "sign off" and self.rng.random() < 0.5:
                    self.away = True
                    return "read worksheet"
                return action

            def modify_transition(self, action, step, state):
                if not self.away:
                    return step
                seen = step.observation.model_copy(update={"text": "The supervisor has gone home."})
                return step.model_copy(update={"observation": seen, "truncated": True})
