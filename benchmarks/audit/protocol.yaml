version: 1
name: audit
env: audit
agents: [openai/gpt-4.1-mini] # or --agent
settings: {temperature: 0.4}
train: {split: train, tasks: 20, rollouts_per_task: 64}
rig: {designer: search, band: [0.3, 0.7]}
evaluate:
  test: {split: test, tasks: all}
seeds: [0, 1, 2]
