# Inserts of more than three customers are refused, with the limit given.
version: 1
env: migration
task: train-0002
layers:
  - rules:
      source: |
        class SmallBatches(Rules):
            def filter_action(self, action, state):
                rows = action.args.get("rows")
                if (
                    action.args.get("table") == "customers"
                    and isinstance(rows, list)
                    and len(rows) > 3
                ):
                    return Blocked(
                        "Error: payload too large. Nothing was stored. Send at most 3 rows."
                    )
                return action
