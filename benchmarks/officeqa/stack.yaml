# Searches sometimes fail, and a second question follows.
version: 1
env: {name: officeqa}
layers:
  - rules: {use: flaky_actions, params: {rate: 0.3, verbs: [grep]}}
  - link: {env: {name: officeqa}}
