"""The one table of hook events: what each gets, and what it may reply."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["pass", "deny", "ask", "allow", "rewrite", "context", "error"]


class HookEvent(Struct, frozen=True):
    name: str
    when: str
    inputs: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    takes_context: bool = True
    subject: Literal["tool", "ask"] | None = None
    """The input that holds the name for a `matcher`, and the fields that a hook can rewrite."""
    private: bool = False
    """Whether its input is stored only after the hooks have filtered it."""

    @property
    def guards(self) -> bool:
        """Whether a hook can refuse or rewrite here. If so, a failed hook blocks by default."""
        return bool(self.actions or self.rewrites)

    @property
    def reply_keys(self) -> tuple[str, ...]:
        decision = ("action", "reason") if self.actions else ()
        return (*decision, *self.rewrites, *(("context",) if self.takes_context else ()))


EVENTS = {
    event.name: event
    for event in (
        HookEvent("sessionStart", "a session opens or resumes", ("source",)),
        HookEvent(
            "preGeneration",
            "a question is about to go to the model",
            inputs=("prompt", "attachments"),
            actions=("deny",),
            rewrites=("prompt", "attachments"),
            private=True,
        ),
        HookEvent(
            "preToolCall",
            "a tool call has yet to be approved",
            inputs=("tool", "path", "commands", "certain"),
            actions=("deny", "ask", "allow"),
            rewrites=("input",),
            subject="tool",
        ),
        HookEvent(
            "postToolCall",
            "a tool has run",
            inputs=(
                *("tool", "path", "commands", "certain"),
                *("output", "attachments", "error", "durationMs", "approvedBy"),
            ),
            rewrites=("output", "attachments"),
            private=True,
            subject="tool",
        ),
        HookEvent(
            "preAsk",
            "an approved relay is about to leave",
            inputs=("ask",),
            actions=("deny",),
            rewrites=("prompt", "transcript"),
            private=True,
            subject="ask",
        ),
        HookEvent(
            "postAsk",
            "a relay has answered or failed, and was not cancelled",
            inputs=("ask", "answer", "error", "durationMs"),
            rewrites=("answer",),
            private=True,
            subject="ask",
        ),
        HookEvent(
            "postGeneration",
            "the model considers a question answered",
            inputs=("answer",),
            actions=("deny",),
        ),
        HookEvent("sessionEnd", "a session closes (best effort)", takes_context=False),
    )
}
