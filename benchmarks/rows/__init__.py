"""The rows, in groups. A row takes a `Lab` and yields figures. A group's docstring is its title."""

from benchmarks.rows import (
    capacity,
    commands,
    hooks,
    library,
    models,
    partners,
    rules,
    scale,
    store,
    telemetry,
    terminal,
    versus,
)

GROUPS = {
    group.__name__.rpartition(".")[2]: group
    for group in (
        versus,
        library,
        commands,
        hooks,
        rules,
        store,
        models,
        partners,
        telemetry,
        terminal,
        scale,
        capacity,
    )
}
