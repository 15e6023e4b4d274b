# A model of about a million parameters, trained from scratch on two CPU cores.
version: 2
scratch: {layers: 4, width: 128, heads: 4}
prompt: {context: chat, compact: true, commands: false, max_tokens: 3072, max_reply_tokens: 16}
workspace: {mode: inline, top_k: 1}
constrain: true
max_steps: 50
teacher: {rollouts: 4, varied: true, noise: 0.05}
sft:
  optimiser: muon
  learning_rate: 0.003
  weight_decay: 0.05
  epochs: 1
  batch: 8
  micro_batch: 1
  warmup: 0.05
  save_every: 200
grpo:
  learning_rate: 0.0001
  updates: 60
  tasks_per_update: 8
  group: 8
  temperature: 0.7
  minibatches: 1
  replace_after: 4
  kl: 0
  thrift: {keep: 0.45} # Under half, since greedy play makes more calls than sampled play.
  # At a price of 0.3 it gives up the meta-actions that its greedy play depends on.
  reward: {preset: paper, diversity: 0, diversity_updates: 30, meta_action_price: 0.1}
