version: 1
env:
  name: alfworld
layers:
- rules:
    source: |
      import re

      class Production(Rules):
          LISTING = re.compile(r"(?:On the (\w+ \d+), you see |The (\w+ \d+) is open\. In it, you see )([^.]*)\.")

          def on_reset(self, state):
              self.hidden = {}  # receptacle -> the objects at its back

          def _is_hidden(self, command):
              m = re.fullmatch(r"take (.+) from (.+)", " ".join((command or "").lower().split()))
              return bool(m) and m.group(1) in self.hidden.get(m.group(2), ())

          def filter_action(self, action, state):
              if self._is_hidden(action.text):
                  return Blocked("Nothing happens.")
              return action

          def modify_transition(self, action, step, state):
              text = step.observation.text or ""
              taken = re.match(r"You pick up the (\w+ \d+) from", text)
              if taken:
                  for back in self.hidden.values():
                      back.discard(taken.group(1))
              m = self.LISTING.search(text)
              if step.refused or not m:
                  return step
              place = m.group(1) or m.group(2)
              if action.name == "examine":
                  self.hidden[place] = set()
                  return step
              items = re.findall(r"\ban? (\w+ \d+)", m.group(3))
              if place not in self.hidden:
                  back = set()
                  if len(items) > 1:
                      back = set(items) - {items[int(self.rng.random() * len(items))]}
                  self.hidden[place] = back
              names = ["a " + o for o in items if o not in self.hidden[place]]
              if len(names) == len(items):
                  return step
              if len(names) > 1:
                  names[-1] = "and " + names[-1]
              text = (text[:m.start(3)] + (", ".join(names) or "nothing")
                      + ". More is hidden at the back. Examine the %s to see it." % place + text[m.end():])
              return step.model_copy(update={"observation": step.observation.model_copy(update={"text": text})})

          def filter_observation(self, observation, state):
              if not observation.commands:
                  return observation
              return observation.model_copy(update={"commands": [c for c in observation.commands if not self._is_hidden(c)]})
