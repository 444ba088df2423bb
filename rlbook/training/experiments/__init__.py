"""Evaluating and comparing agents, and the statistics of the results."""
