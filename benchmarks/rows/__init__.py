"""The rows, in groups. A row takes a `Lab` and yields figures; a group's docstring is its title."""

from benchmarks.rows import versus

GROUPS = {module.__name__.rpartition(".")[2]: module for module in (versus,)}
