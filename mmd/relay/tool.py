"""`ask_agent`: a relay, as a tool."""

from collections.abc import Mapping
from functools import partial

from msgspec import Struct

from mmd.config.values import RELAY_TOOL, Agent, Callee
from mmd.errors import ToolError
from mmd.hooks.chain import matching
from mmd.messages import Json, ToolSpec, join
from mmd.policy.call import Call
from mmd.relay.relay import RelayFailed, relay
from mmd.session.state import Session
from mmd.tools.arguments import parse
from mmd.tools.base import Action, Invocation, Output, Tool
from mmd.turn.calls import TurnInvocation


class _Arguments(Struct, frozen=True):
    agent: str
    prompt: str
    with_context: bool | None = None


def relay_tools(agent: Agent) -> list[Tool]:
    return [AskAgent(agent.callees)] if agent.callees else []


class AskAgent:
    def __init__(self, callees: Mapping[str, Callee]) -> None:
        self._names = list(callees)
        listed = (f"{c.name}: {c.description}" for c in callees.values() if c.description)
        properties = {
            "agent": {"type": "string", "enum": self._names},
            "prompt": {"type": "string"},
            "with_context": {"type": "boolean", "description": "Also send this conversation."},
        }
        self.spec = ToolSpec(
            RELAY_TOOL,
            "\n".join(("Ask another agent a question.", *listed)),
            {"type": "object", "properties": properties, "required": ["agent", "prompt"]},
        )

    def plan(self, arguments: Json) -> Action:
        ask = parse(arguments, _Arguments)
        if ask.agent not in self._names:
            names = ", ".join(self._names)
            raise ToolError(f"There is no agent named {ask.agent[:80]}. The agents are: {names}.")
        if not ask.prompt.strip():
            raise ToolError("The prompt is empty. Write the question in it.")
        return Action(
            f"ask {ask.agent}", "think", partial(_run, ask), call=Call(RELAY_TOOL, ask.agent)
        )


async def _run(ask: _Arguments, invocation: Invocation) -> Output:
    assert isinstance(invocation, TurnInvocation)
    context, session = invocation.context, invocation.context.session
    transcript = session.history.transcript() if ask.with_context else ""
    try:
        _, answer = await relay(
            context, ask.agent, "tool", ask.prompt, transcript, invocation.let_others_start
        )
    except RelayFailed as failure:
        _notify_failure(session, ask.agent, str(failure))
        # The error may quote a server, so it is part of the text that filters can rewrite.
        return Output(join(failure.partial, failure.hook_context, str(failure)), str(failure))
    if answer.error:
        _notify_failure(session, ask.agent, answer.error)
    return Output(join(answer.text, answer.context))


def _notify_failure(session: Session, callee: str, error: str) -> None:
    """Tell the user the cause, unless a hook may still filter it."""
    filtered = matching(session.guards, "postToolCall", RELAY_TOOL)
    session.notify(f"{callee} failed; see `mmctl trace`" if filtered else error)
