"""Agents that run in several processes, or as one batch of seeds."""
