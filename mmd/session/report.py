"""What a turn has done and used, gathered from its whole tree."""

from msgspec import Struct

from mmd.events import HookRan
from mmd.messages import Usage


class UsageByAgent(dict[str, Usage]):
    def add(self, agent: str, usage: Usage) -> None:
        self[agent] = self[agent] + usage if agent in self else usage

    @property
    def total(self) -> Usage:
        return sum(self.values(), Usage())


class HookRecord(Struct, frozen=True):
    run: HookRan
    display: bool
    """Whether `displayHooks` lists it."""


class Report:
    """An `mm` inside a tree has a report of its own, which also feeds the `outer` one."""

    def __init__(self, outer: "Report | None" = None) -> None:
        self._outer = outer._with_outer if outer else ()
        self.usage = UsageByAgent()
        self.hooks: list[HookRecord] = []
        self.calls = 0
        self.unapproved = False
        """Whether a call was not run because nobody could be asked."""

    @property
    def _with_outer(self) -> "tuple[Report, ...]":
        return (self, *self._outer)

    def add_usage(self, agent: str, usage: Usage) -> None:
        for report in self._with_outer:
            report.usage.add(agent, usage)

    def add_hook(self, record: HookRecord) -> None:
        for report in self._with_outer:
            report.hooks.append(record)

    def add_call(self) -> None:
        for report in self._with_outer:
            report.calls += 1

    def note_unapproved(self) -> None:
        for report in self._with_outer:
            report.unapproved = True


class Answer(Struct, frozen=True):
    text: str | None = None
    error: str | None = None
    """Beside a text: what cut it short, or the failure that a hook's answer stands in for."""
    context: str | None = None
    is_json: bool = False
    """Whether the text has been checked against an `outputSchema`."""
