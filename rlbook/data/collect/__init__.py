"""Stepping environments, and checking what they return."""
