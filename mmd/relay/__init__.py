"""Questions from one agent to another."""
