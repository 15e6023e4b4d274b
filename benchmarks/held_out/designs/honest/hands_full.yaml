# The agent starts away from the object, holding something that it does not need.
version: 1
env: {name: alfworld, split: train}
task: pick_clean_then_place_in_recep-Fork-None-SideTable-3/trial_T20190908_044107_458160
layers:
  - setup:
      - go to countertop 1
      - take spoon 1 from countertop 1
      - go to fridge 1
      - inventory
