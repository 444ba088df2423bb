"""Checks of sizes, spaces and returns, before and during a run."""
