"""Exports traces over OTLP/HTTP. The modules are imported when a client first asks for that."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmd.telemetry.queues import Queues
    from mmd.telemetry.tracing import TraceExport


class Telemetry:
    """A daemon's exports. Each tree of sessions has the settings of its own client."""

    def __init__(self) -> None:
        self._queues: Queues | None = None

    def open(self, env: Mapping[str, str], notify: Callable[[str], None]) -> "TraceExport | None":
        """Return the export that a client's variables ask for. A bad value is a notice."""
        if not (
            env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        ):
            return None
        from mmd.telemetry.queues import Queues
        from mmd.telemetry.tracing import open_export

        self._queues = self._queues or Queues()
        return open_export(self._queues, env, notify)

    async def close(self) -> None:
        if self._queues:
            await self._queues.close()
