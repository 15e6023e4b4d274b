# Every record holds a digest of the part of this file that it rests on.
temperature: 0.7
logged_episodes: 400
seeds: [0, 1, 2]

starts: # The arguments of train_sft.
  full: {env: alfworld, recipe: tiny}
  no_cleaning: {env: alfworld, recipe: tiny, without: pick_clean_then_place_in_recep}
  orders:
    env: benchmarks.teaching.orders:Orders
    recipe: tiny
    teacher: benchmarks.teaching.orders:teacher
    settings:
      {scratch.layers: 3, scratch.width: 64, workspace.mode: "off", max_steps: 24, teacher.rollouts: 4}

settings: # Of every arm. Those of a study are added.
  grpo.replace_after: 4
  grpo.kl: 0
  grpo.reward.meta_action_price: 0
  audit.stacks: 0
  evaluate: {held out: {tasks: 8, held_out: true}} # Only since evolve must have some.

studies:
  field:
    start: full
    test: {split: valid_unseen, rollouts: 2}
    episodes: 1536
    aimed: {survey.tasks: 8, rig.tasks: 0}
  saturated:
    start: full
    test: {split: valid_unseen, rollouts: 2}
    episodes: 1536
    aimed: {survey.tasks: 8, rig.tasks: 8, rig.probe: only, mix.stacks: 120, mix.share: 0.85}
  no_signal:
    start: no_cleaning
    test: {split: valid_unseen, rollouts: 3}
    episodes: 1280
    demonstrations: 10
    aimed: {survey.tasks: 4, rig.tasks: 0, mix.stacks: 0}
    sft: {sft.epochs: 10, sft.learning_rate: 0.0005, sft.batch: 2, sft.optimiser: adamw}
  tools:
    start: orders
    test: {split: test, rollouts: 2}
    episodes: 3072
    settings: {grpo.learning_rate: 0.0002}
    aimed: {survey.tasks: 8, rig.tasks: 0}
