version: 1
env:
  name: alfworld
layers:
- rules:
    source: |
      import re

      class Production(Rules):
          # The environment runs one action per step, so a slip is drawn at the pick-up.
          # A pick-up that will slip is only simulated: the object really stays at its source.
          FIRST = 0.5
          AGAIN = 0.25
          TOOLS = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
          FITS = {
              "clean": "apple bowl butterknife cloth cup dishsponge egg fork kettle knife ladle lettuce mug pan plate pot potato soapbar spatula spoon tomato".split(),
              "heat": "apple bread cup egg mug plate potato tomato".split(),
              "cool": "apple bowl bread cup egg lettuce mug pan plate pot potato tomato winebottle".split(),
          }
          NO_PUT = ("coffeemachine", "toaster", "stoveburner", "towelholder", "handtowelholder", "toiletpaperhanger")

          def on_reset(self, state):
              self.loose = None   # (object, where it was taken from)
              self.slipped = set()  # an object slips at most once
              self.raw = None     # the environment's own commands
              self.moved = {}     # object -> (real place, shown place), both at one location

          def _get(self, state, key):
              return state.get(key) if isinstance(state, dict) else getattr(state, key, None)

          def _kind(self, name):
              return name.split(" ")[0]

          def _needed_here(self, obj, source, state):
              # The task can advance on the spot, so the object must really be in hand.
              if self._kind(obj) != self._get(state, "target"):
                  return False
              here = self._get(state, "here") or []
              lamp = self._get(state, "lamp")
              visible = self._get(state, "visible") or {}
              if lamp and any(self._kind(o) == lamp for objs in visible.values() for o in objs):
                  return True
              tool = self.TOOLS.get(self._get(state, "treatment"))
              dest = self._get(state, "destination")
              return any(self._kind(r) == tool or (r != source and self._kind(r) == dest) for r in here)

          def _held_commands(self, state):
              obj, source = self.loose
              closed = self._get(state, "closed") or []
              out = ["examine " + obj]
              for r in self._get(state, "here") or []:
                  kind = self._kind(r)
                  if r not in closed and (kind == self._kind(source) or kind not in self.NO_PUT):
                      out.append("move %s to %s" % (obj, r))
                  for verb, tool in self.TOOLS.items():
                      if kind == tool and self._kind(obj) in self.FITS[verb]:
                          out.append("%s %s with %s" % (verb, obj, r))
              return out

          def filter_action(self, action, state):
              text = " ".join((action.text or "").lower().split())
              if self.loose:
                  obj, source = self.loose
                  if text == "inventory":
                      return Blocked("You are carrying: a %s." % obj)
                  if text.startswith("take "):
                      return Blocked("Nothing happens.")
                  if text in self._held_commands(state):
                      verb = text.split(" ")[0]
                      place = " ".join(text.split(" ")[-2:])
                      if verb == "examine":
                          return Blocked("There's nothing special about %s." % obj)
                      if verb == "move":
                          real = self.moved.pop(obj, (source, source))[0]
                          if place != real:
                              self.moved[obj] = (real, place)
                          self.loose = None
                          return Blocked("You move the %s to the %s." % (obj, place))
                      return Blocked("You %s the %s using the %s." % (verb, obj, place))
                  return action
              m = re.fullmatch(r"take (.+) from (.+)", text)
              if not m or self._get(state, "holding"):
                  return action
              obj, source = m.groups()
              real = source
              if obj in self.moved:
                  real, shown = self.moved[obj]
                  if source != shown:
                      return Blocked("Nothing happens.")
              command = "take %s from %s" % (obj, real)
              if self.raw is not None:
                  valid = command in self.raw
              else:
                  valid = obj in (self._get(state, "visible") or {}).get(real, [])
              if not valid:
                  return action
              if obj not in self.slipped and not self._needed_here(obj, real, state):
                  if self.rng.random() < (self.AGAIN if self.slipped else self.FIRST):
                      self.loose = (obj, source)
                      return Blocked("You pick up the %s from the %s." % (obj, source))
              return command if real != source else action

          def _relist(self, text, place, drop=None, add=None):
              m = re.search(r"(On the %s, you see |The %s is open\. In it, you see )([^.]*)\." % (re.escape(place), re.escape(place)), text)
              if not m:
                  return text
              items = re.findall(r"\ba (\w+ \d+)", m.group(2))
              new = [o for o in items if o != drop]
              if add and add not in new:
                  new.append(add)
                  new.sort(key=lambda o: (self._kind(o), -int(o.split(" ")[-1])))
              if new == items:
                  return text
              names = ["a " + o for o in new]
              if len(names) > 1:
                  names[-1] = "and " + names[-1]
              return text[:m.start(2)] + (", ".join(names) or "nothing") + text[m.end(2):]

          def modify_transition(self, action, step, state):
              if step.observation.commands is not None:
                  self.raw = list(step.observation.commands)
              text = step.observation.text or ""
              m = re.match(r"You pick up the (.+?) from the ", text)
              if m and m.group(1) in self.moved:
                  real, shown = self.moved.pop(m.group(1))
                  text = text.replace("from the " + real, "from the " + shown)
              for obj, (real, shown) in self.moved.items():
                  text = self._relist(self._relist(text, real, drop=obj), shown, add=obj)
              if self.loose:
                  obj, source = self.loose
                  if action.name == "go" and not step.refused and not text.startswith("Nothing happens"):
                      text = text.rstrip() + " The %s slipped from your grip as you left. It is back at the %s." % (obj, source)
                      self.loose = None
                      self.slipped.add(obj)
                  else:
                      text = self._relist(text, source, drop=obj)
              if text == step.observation.text:
                  return step
              return step.model_copy(update={"observation": step.observation.model_copy(update={"text": text})})

          def filter_observation(self, observation, state):
              if observation.commands is None:
                  return observation
              offered = list(self.raw if self.raw is not None else observation.commands)
              for obj, (real, shown) in self.moved.items():
                  old = "take %s from %s" % (obj, real)
                  offered = ["take %s from %s" % (obj, shown) if c == old else c for c in offered]
              if self.loose:
                  offered = sorted(set([c for c in offered if not c.startswith("take ")] + self._held_commands(state)))
              return observation.model_copy(update={"commands": offered})
