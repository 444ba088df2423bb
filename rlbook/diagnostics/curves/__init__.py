"""Reading a learning curve, and judging it."""
