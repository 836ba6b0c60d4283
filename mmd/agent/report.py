"""What a question came to."""

from msgspec import Struct

from mmd.messages import Usage


class HookRecord(Struct, frozen=True, rename="camel"):
    event: str
    subject: str | None
    hook: str
    outcome: str
    reason: str | None
    duration_ms: float
    agent: str
    display: bool


class Report:
    """Gathers from the whole tree. An `mm` inside a tree has its own, which feeds the outer one."""

    def __init__(self, outer: "Report | None" = None) -> None:
        self._outer = outer._chain if outer else ()
        self.usage: dict[str, Usage] = {}
        self.hooks: list[HookRecord] = []
        self.unapproved = False

    @property
    def _chain(self) -> "tuple[Report, ...]":
        return (self, *self._outer)

    def add_usage(self, agent: str, usage: Usage) -> None:
        for report in self._chain:
            report.usage[agent] = report.usage.get(agent, Usage()) + usage

    def add_hook(self, record: HookRecord) -> None:
        for report in self._chain:
            report.hooks.append(record)

    def note_unapproved(self) -> None:
        for report in self._chain:
            report.unapproved = True


class Answer(Struct, frozen=True):
    text: str | None = None
    error: str | None = None
    """Beside a text: what cut it short, or the failure that a hook's answer stands in for."""
    context: str | None = None


class Result(Struct, frozen=True):
    status: int
    answer: Answer
    report: Report
    stop_reason: str | None
    """In ACP's terms; None for a failure that it has no word for."""
    used: dict[str, int]
    """Steps, relays and tokens."""
