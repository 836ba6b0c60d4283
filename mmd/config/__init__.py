"""Agent files, turned into frozen and validated values."""
