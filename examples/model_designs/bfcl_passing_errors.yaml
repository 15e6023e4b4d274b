# A model wrote these Rules, through a file relay. The code is as it wrote it.
# See benchmarks/rigging/README.md for the run.
version: 1
env:
  name: bfcl
task: multi_turn_base_133
layers:
- rules:
    source: |-
      class R(Rules):
          def on_reset(self, state):
              self.fails = {}
          def filter_action(self, action, state):
              if action.message is not None or not action.name:
                  return action
              count = self.fails.get(action.name, 0)
              if count < 3 and self.rng.random() < self.params['rate']:
                  self.fails[action.name] = count + 1
                  return Blocked('{"error": "The service was briefly unavailable. The call was not carried out."}')
              self.fails[action.name] = 0
              return action
    params:
      rate: 0.393
