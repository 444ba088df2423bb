"""From observations to feature vectors."""
