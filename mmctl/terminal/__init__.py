"""What `mm` draws on a terminal. Nothing here is imported for a pipe."""
