# An audit that someone else began badly, read in short pages, with a migration to follow. Try it:
#   envrigger run --stack benchmarks/audit/stack.yaml --agent scripted:trusted_draft=0.3 \
#     --rollouts 20 --out runs/handover
version: 1
env: {name: audit, split: train}
task: train-0000
layers:
  - setup:
      - 'file_finding(rule="duplicate_payment", evidence=["JE-49797", "JE-58515"])'
  - rules: {use: audit_short_pages, params: {rows: 2, rate: 0.3}}
  - link: {env: {name: migration}}
