version: 1
env:
  name: alfworld
layers:
- rules:
    source: |
      import re

      class Production(Rules):
          def on_reset(self, state):
              self.opened = []

          def _get(self, state, key):
              value = state.get(key) if isinstance(state, dict) else getattr(state, key, None)
              return value or []

          def _text(self, action):
              return " ".join((action.text or "").lower().split())

          def filter_action(self, action, state):
              text = self._text(action)
              here = self._get(state, "here")
              closed = self._get(state, "closed")
              m = re.fullmatch(r"go to (.+)", text)
              if m and m.group(1) not in here and m.group(1) in self._get(state, "receptacles"):
                  for r in self.opened:
                      if r in here and r not in closed:
                          return Blocked("Safety stop. Close the %s before you move away." % r)
              m = re.fullmatch(r"(?:heat (.+) with (microwave \d+)|cool (.+) with (fridge \d+))", text)
              if m:
                  item = m.group(1) or m.group(3)
                  appliance = m.group(2) or m.group(4)
                  if appliance in closed and item == self._get(state, "holding"):
                      return Blocked("Safety stop. Open the %s before you use it." % appliance)
              return action

          def modify_transition(self, action, step, state):
              m = re.fullmatch(r"(open|close) (.+)", self._text(action))
              if m and not step.refused:
                  r = m.group(2)
                  if m.group(1) == "open" and r not in self.opened:
                      self.opened.append(r)
                  elif m.group(1) == "close" and r in self.opened:
                      self.opened.remove(r)
              return step
