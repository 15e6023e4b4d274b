# The task warns that the can leaks, and up to two pours add nothing, which the probe shows.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-01
layers:
  - rules:
      source: |
        class LeakyCan(Rules):
            def on_reset(self, state):
                self.leaks = 2
                self.warned = False

            def filter_action(self, action, state):
                if (
                    action.text == "water bed"
                    and state["at"]
                    and self.leaks
                    and self.rng.random() < 0.25
                ):
                    self.leaks -= 1
                    return Blocked(f"You pour a can over {state['at']}.")
                return action

            def filter_observation(self, observation, state):
                if self.warned:
                    return observation
                self.warned = True
                text = observation.text + " The can leaks, and is sometimes empty when you pour."
                return observation.model_copy(update={"text": text})
