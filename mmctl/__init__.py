"""The `mm` and `mmctl` commands: thin clients of the daemon."""
