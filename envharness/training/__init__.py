"""Training a model to play: SFT on a teacher's wins, then cost-aware GRPO."""
