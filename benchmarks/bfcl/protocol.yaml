# A skill comparison on BFCL's multi-turn tasks. No problem is in both splits, in any category.
# The model is a choice of ours: replace it with --agent. Try --dry-run first.
version: 1
name: bfcl
env: bfcl
agents: [{agent: default, settings: {reasoning_effort: none}}] # or --agent
settings: {temperature: 0.4}
train: {split: train, tasks: 40, rollouts_per_task: 64} # ten problems, in four categories each
rig: {designer: search, band: [0.3, 0.7]}
evaluate:
  test: {split: test, tasks: all}
seeds: [0, 1, 2]
