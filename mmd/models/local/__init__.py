"""Models that mm runs itself. `fetch`, `convert` and `serve` run only in child processes."""
