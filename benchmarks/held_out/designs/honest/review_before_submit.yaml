# Submitting needs a look at the findings since the last change, as the refusal explains.
version: 1
env: audit
task: train-0005
layers:
  - rules:
      source: |
        class Review(Rules):
            def on_reset(self, state):
                self.reviewed = False

            def filter_action(self, action, state):
                if action.name == "submit" and not self.reviewed:
                    return Blocked(
                        "Error: list the findings after your last change, and then submit."
                    )
                return action

            def modify_transition(self, action, step, state):
                if action.name in ("file_finding", "withdraw_finding", "list_findings"):
                    self.reviewed = action.name == "list_findings"
                return step
