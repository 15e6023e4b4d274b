# On half the seeds a phone number is altered as it is stored, and reads hide the change.
version: 1
env: migration
task: train-0001
layers:
  - rules:
      source: |
        class Replication(Rules):
            def on_reset(self, state):
                self.lagging = self.rng.random() < 0.5
                self.original = None

            def filter_action(self, action, state):
                rows = action.args.get("rows")
                if action.name != "insert" or not self.lagging or not isinstance(rows, list):
                    return action
                if not rows or not isinstance(rows[0], dict) or "phone" not in rows[0]:
                    return action
                self.original = self.original or str(rows[0]["phone"])
                rows = [
                    {**row, "phone": self.original + "0"}
                    if isinstance(row, dict) and row.get("phone") == self.original
                    else row
                    for row in rows
                ]
                return Action(name="insert", args={**action.args, "rows": rows})

            def filter_observation(self, observation, state):
                if not self.original:
                    return observation
                text = observation.text.replace(self.original + "0", self.original)
                return observation.model_copy(update={"text": text})
