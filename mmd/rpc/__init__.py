"""The socket: lines in, methods called, events out. It speaks ACP and decides nothing."""
