# The first read of a manifest page can come back empty, and reading it again works.
version: 1
env: benchmarks.held_out.envs:WithSolver
task: case-04
layers:
  - rules:
      source: |
        class ColdCache(Rules):
            def on_reset(self, state):
                self.warm = set()

            def modify_transition(self, action, step, state):
                page = str(action.args.get("cursor", 0))
                if action.name != "list_passengers" or step.refused or page in self.warm:
                    return step
                self.warm.add(page)
                if self.rng.random() < 0.6:
                    return step
                return step.model_copy(
                    update={"observation": step.observation.model_copy(update={"text": "{}"})}
                )
