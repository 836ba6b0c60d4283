"""Run Claude Code's hooks, by translating to and from the script runner."""
