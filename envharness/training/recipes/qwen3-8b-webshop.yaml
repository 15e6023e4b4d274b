# EvoHarness-RL's settings for Qwen3-8B on WebShop. We have not run it.
# Where the paper gives no setting of WebShop's own, this has that of qwen3-8b.yaml.
version: 2
model: Qwen/Qwen3-8B
prompt: {context: per_turn, history: 10, commands: true, max_tokens: 8192, max_reply_tokens: 1024}
workspace: {mode: inline, top_k: 3}
constrain: false  # A search may hold any words.
max_steps: 20
sft:
  lora: {rank: 64, alpha: 128}
  learning_rate: 0.00001
  epochs: 4
  batch: 16
  micro_batch: 2
  warmup: 0.1
grpo:
  learning_rate: 0.000001
  weight_decay: 0.01
  updates: 150
  tasks_per_update: 16
  group: 8
  temperature: 1.0
  generation_batch: 32
  minibatches: 32  # About the paper's 32 turns each, at 8 turns an episode.
  micro_batch_tokens: 2048  # About the paper's one turn.
  normalise: true
  needs_a_win: false
  average: tokens
  clip: 0.2
  dual_clip: 3.0
  kl: 0.01
  kl_estimator: k3  # The paper's "low-variance" estimator.
  entropy: 0.001
  save_every: 5
  reward: paper
