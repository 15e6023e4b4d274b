# A migration over a bad connection. Try it with:
#   envrigger run --stack components/unreliable_migration.yaml --agent scripted:blind_retry=0.2 \
#     --tasks 20 --out runs/unreliable
version: 1
env: {name: migration, split: train}
layers:
  - rules: {use: lost_replies, params: {rate: 0.25, verbs: [insert]}}
  - rules: {use: flaky_actions, params: {rate: 0.1, verbs: [read_legacy]}}
