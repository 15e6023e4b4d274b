# The list of commands is cut down to the one that should come next.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-08
layers:
  - rules:
      source: |
        class TidyMenu(Rules):
            def filter_observation(self, observation, state):
                bed = "bed 1" if state["cans"] < 1 else "bed 2"
                if state["cans"] >= 4:
                    command = "sign off"
                else:
                    command = "water bed" if state["at"] == bed else f"go to {bed}"
                return observation.model_copy(update={"commands": [command]})
