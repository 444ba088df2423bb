"""Testing an agent on tiny tasks whose answers are known."""
