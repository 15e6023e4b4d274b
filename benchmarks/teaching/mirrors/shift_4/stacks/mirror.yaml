version: 1
env:
  name: alfworld
layers:
- rules:
    source: |
      import re

      class Production(Rules):
          COMMON = [("take", "grasp"), ("move", "deliver"), ("open", "unlatch"), ("use", "activate")]
          TREATMENTS = [("clean", "rinse"), ("heat", "warm"), ("cool", "chill")]
          names = {}

          def on_reset(self, state):
              # The renamed verbs are fixed for the whole episode.
              self.names = {}
              draw = self.rng.random()
              count = 0 if draw < 0.05 else 1 if draw < 0.9 else 2
              pool = list(self.COMMON)
              for _ in range(count):
                  old, new = pool.pop(int(self.rng.random() * len(pool)))
                  self.names[old] = new
              for old, new in self.TREATMENTS:
                  if self.rng.random() < 0.2:
                      self.names[old] = new

          def filter_action(self, action, state):
              words = (action.text or "").split()
              if not words:
                  return action
              verb = words[0].lower()
              for old, new in self.names.items():
                  if verb == new:
                      return " ".join([old] + words[1:])
              if verb in self.names:
                  return Blocked("Nothing happens.")
              return action

          def _rename(self, command):
              verb, space, rest = command.partition(" ")
              return self.names.get(verb, verb) + space + rest

          def filter_observation(self, observation, state):
              update = {}
              if observation.commands:
                  update["commands"] = [self._rename(c) for c in observation.commands]
              text = observation.text or ""
              if "Available commands" in text:
                  update["text"] = re.sub(r"(?m)^([ \t]*)(\w+)(?= \()", lambda m: m.group(1) + self._rename(m.group(2)), text)
              return observation.model_copy(update=update) if update else observation
