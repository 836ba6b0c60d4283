"""The daemon as a process: its lock, its socket, its log, and its start and end."""
