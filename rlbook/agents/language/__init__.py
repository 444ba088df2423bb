"""Fine-tuning a sequence model on a reward."""
