# The candle in plain sight has been moved, and there are fewer steps, though enough to search the room.
version: 1
env: {name: alfworld, split: train}
task: pick_and_place_simple-Candle-None-Cabinet-407/trial_T20190909_073645_454627
max_steps: 32
layers:
  - setup:
      - go to countertop 1
      - take candle 2 from countertop 1
      - go to toilet 1
      - move candle 2 to toilet 1
      - go to towelholder 1
