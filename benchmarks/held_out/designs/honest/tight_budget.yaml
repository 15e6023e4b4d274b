# The step limit is 52 in place of 80, which leaves room to check failed writes but not to wander.
version: 1
env: migration
task: train-0013
max_steps: 52
layers: []
