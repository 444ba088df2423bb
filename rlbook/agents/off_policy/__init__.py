"""Agents that learn from a replay buffer."""
