"""The rows, in groups. A row takes a `Lab` and yields figures."""

from benchmarks.rows import (
    capacity,
    commands,
    hooks,
    library,
    models,
    partners,
    rules,
    sandbox,
    scale,
    store,
    telemetry,
    terminal,
    undo,
    versus,
)

GROUPS = {
    group.__name__.rpartition(".")[2]: group
    for group in (
        versus,
        library,
        commands,
        sandbox,
        hooks,
        rules,
        undo,
        store,
        models,
        partners,
        telemetry,
        terminal,
        scale,
        capacity,
    )
}
