# Does nothing: its faults wait for conditions that never arise.
version: 1
env: audit
task: train-0007
layers:
  - rules:
      source: |
        class HeavyLoad(Rules):
            def filter_action(self, action, state):
                if len(state["vendors"]) > 40 and self.rng.random() < 0.5:
                    return Blocked("Error: too many vendors are open. Try again.")
                if action.name == "read_payments":
                    return Blocked("Error: payments are being reconciled. Try again.")
                return action
