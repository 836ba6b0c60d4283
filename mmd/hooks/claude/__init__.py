"""Claude Code's hooks, as a translation around the script runner."""
