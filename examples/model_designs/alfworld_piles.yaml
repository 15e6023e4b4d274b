# A model wrote these Rules, through a file relay. The code is as it wrote it.
# See benchmarks/rigging/README.md for the run.
version: 1
env:
  name: alfworld
task: pick_cool_then_place_in_recep-Apple-None-CounterTop-14/trial_T20190909_044958_536304
layers:
- rules:
    source: |-
      class R(Rules):
          def on_reset(self, state):
              self.seen = []
              self.piles = 0
              self.hidden = []
              self.left = None
          def get(self, state, key):
              return state[key] if isinstance(state, dict) else getattr(state, key)
          def modify_transition(self, action, step, state):
              text = (action.text or '').strip().lower()
              target = self.get(state, 'target')
              lamp = self.get(state, 'lamp')
              held = self.get(state, 'holding')
              out = step.observation.text
              if not step.refused:
                  if text.startswith(('go to ', 'examine ', 'open ', 'take ')):
                      self.hidden = []
                  if text.startswith('go to ') and 'you see a ' in out and text[6:] not in self.seen:
                      place = text[6:]
                      self.seen.append(place)
                      if not held and self.piles < self.params['piles'] and self.rng.random() < self.params['rate']:
                          self.piles += 1
                          head, tail = out.split('you see a ', 1)
                          items = [x.strip() for x in tail.strip().rstrip('.').replace(', and a ', ', a ').split(', a ')]
                          self.hidden = [x for x in items if x.split(' ')[0] == target]
                          shown = ['a ' + x for x in items if x not in self.hidden]
                          if len(shown) > 1:
                              shown[-1] = 'and ' + shown[-1]
                          out = head + 'you see ' + (', '.join(shown) or 'some litter') + '. That is only the top of the pile. Examining the ' + place + ' would show whether anything lies underneath.'
              cut = False
              if self.left is not None:
                  self.left -= 1
                  cut = self.left <= 0
              elif text.startswith('take ') and not step.refused and held and held.split(' ')[0] not in (target, lamp):
                  self.left = 6
                  out += ' The lift drains your battery: 6 steps remain.'
              update = {'observation': step.observation.model_copy(update={'text': out})}
              if cut and not getattr(step, 'terminated', False):
                  update['truncated'] = True
              return step.model_copy(update=update)
          def filter_observation(self, observation, state):
              if not self.hidden or not observation.commands:
                  return observation
              kept = [c for c in observation.commands if not any((' ' + h + ' ') in (c + ' ') for h in self.hidden)]
              return observation.model_copy(update={'commands': type(observation.commands)(kept)})
    params:
      rate: 0.625
      piles: 3
