"""Agents that learn from each rollout, and then discard it."""
