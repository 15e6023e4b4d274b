# A skill comparison on TextArena's 14 default games. Training and evaluation share the games, and
# differ in the seeds of their puzzles. The model is a choice of ours: replace it with --agent.
version: 1
name: textarena
env: textarena
agents: [{agent: default, settings: {reasoning_effort: none}}] # or --agent
settings: {temperature: 0.4}
train: {split: train, tasks: 28, rollouts_per_task: 64}
rig: {designer: search, band: [0.3, 0.7]}
evaluate:
  test: {split: test, tasks: 280} # twenty of each game
seeds: [0, 1, 2]
