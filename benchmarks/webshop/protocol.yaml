# The skill comparison of the EnvHarness paper (arXiv 2608.19880), on WebShop. The paper uses
# WebShop only for RL, so these are the settings of its ALFWorld comparison, and there is no
# published figure to compare with. benchmarks/alfworld/protocol.yaml says where ours differ.
#
# Training leaves out the goals that cannot be won, since no design can bring one into the band.
# Evaluation plays all 500 test goals, as everyone else does.
#
# The model is a choice of ours: replace it with --agent. Try --dry-run first.
version: 1
name: webshop
env: webshop
agents: [{agent: default, settings: {reasoning_effort: none}}] # or --agent
settings: {temperature: 0.4}
train: {split: train, options: {only_winnable: true}, tasks: 100, rollouts_per_task: 65}
rig: {designer: self, baseline_rollouts: 5, max_attempts: 5, band: [0.3, 0.7]}
skills:
  inducer_settings: {temperature: 0}
  embedding: local:Xenova/all-MiniLM-L6-v2 # needs the embeddings extra; the paper's are hosted
play: {max_steps: 50, top_k: 5, mmr_lambda: 0.5}
evaluate:
  test: {split: test, tasks: all}
seeds: [0, 1000, 2000]
