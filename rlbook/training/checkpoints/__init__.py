"""The checkpoint format, and the migration of older versions."""
