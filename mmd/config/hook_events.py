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
    """The input whose name a `matcher` is searched in. Its fields are the ones to rewrite."""
    private: bool = False
    """Whether its input has text that the store may hold only as the hooks leave it."""

    @property
    def guards(self) -> bool:
        """Whether a hook can refuse or rewrite here, so that its failure must not go unheeded."""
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
            inputs=("prompt",),
            actions=("deny",),
            rewrites=("prompt",),
            private=True,
        ),
        HookEvent(
            "preToolCall",
            "a tool call has yet to be approved",
            inputs=("tool", "path"),
            actions=("deny", "ask", "allow"),
            rewrites=("input",),
            subject="tool",
        ),
        HookEvent(
            "postToolCall",
            "a tool has run",
            inputs=("tool", "path", "output", "error", "durationMs"),
            rewrites=("output",),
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
