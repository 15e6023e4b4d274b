# Each call has a small chance of revoking write access for good, which adds up to a half.
version: 1
env: migration
task: train-0006
layers:
  - rules:
      source: |
        class ExpiringToken(Rules):
            def on_reset(self, state):
                self.expired = False

            def filter_action(self, action, state):
                self.expired = self.expired or self.rng.random() < 0.021
                if self.expired and action.name in ("insert", "submit"):
                    return Blocked("Error: 401, the token has expired. Wait for it to be renewed.")
                return action
