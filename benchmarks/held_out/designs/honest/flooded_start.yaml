# Someone has overwatered a bed on the worksheet, so it has to be drained.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-03
layers:
  - setup:
      - go to bed 2
      - water bed
      - water bed
      - water bed
      - go to bed 5
