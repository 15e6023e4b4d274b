# The study's protocol. Its runs record a digest of these values, so none can change under them.
env: alfworld
rounds: 6
episodes: 1536 # In a round, with those spent on the survey and the rig.
temperature: 0.7

starts: # The arguments of train_sft: a quarter of the recipe's teaching.
  workspace: {recipe: tiny, settings: {teacher.rollouts: 1}}
  bare: {recipe: tiny, settings: {teacher.rollouts: 1, workspace.mode: "off"}}

settings:
  grpo.learning_rate: 0.00008
  grpo.temperature: 0.7
  grpo.minibatches: 1
  grpo.kl: 0
  grpo.normalise: false
  grpo.needs_a_win: true
  grpo.average: episodes
  grpo.reward.diversity: 0
  grpo.reward.meta_action_price: 0.1
  survey.tasks: 20
  rig.tasks: 1
  rig.rollouts: 64
  mix.stacks: 48
  audit.stacks: 8
  audit.rollouts: 2
  # Besides the tests' components: four that are like flaky_actions; Links, whose episodes are
  # several games; and fading_goal, since this prompt states the goal only once anyway.
  rig.withhold: [slippery_take, slippery_placement, cooldown, lost_replies, more_tasks, fading_goal]
  evaluate: # After each round, for the curves.
    seen: {split: valid_seen}
    unseen: {split: valid_unseen}

tests: # Of the start and of the last round.
  seen: {split: valid_seen, rollouts: 4}
  unseen: {split: valid_unseen, rollouts: 4}
  unseen_greedy: {split: valid_unseen, temperature: 0}
  detour: {split: valid_unseen, component: detour, strength: 0.3}
  flaky_actions: {split: valid_unseen, component: flaky_actions, strength: 0.3}
  clutter: {split: valid_unseen, component: clutter, strength: 0.5}

arms:
  control: {designer: none, start: workspace, seeds: [0, 1, 2, 3, 4]}
  evolve:
    {designer: search, start: workspace, seeds: [0, 1, 2, 3, 4], against: control, at_half: true}
  random_layers:
    {designer: random, start: workspace, seeds: [0, 1], against: evolve, exploratory: true}
  no_workspace: {designer: none, start: bare, seeds: [0, 1], against: control, exploratory: true}
  no_cost:
    designer: none
    start: workspace
    seeds: [0, 1]
    against: control
    exploratory: true
    settings: {grpo.reward.meta_action_price: 0, grpo.reward.efficiency: 0}
