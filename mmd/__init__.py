"""The mm daemon."""
