"""`ask_agent`: a relay, as a tool."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from mmd.agent.relay import RelayFailed, relay
from mmd.agent.work import Work
from mmd.config.values import RELAY_TOOL, Callee
from mmd.errors import ToolError
from mmd.messages import Json, ToolSpec, join
from mmd.tools.arguments import parse
from mmd.tools.base import Action, Invocation, Output


class _Arguments(Struct, frozen=True):
    agent: str
    prompt: str
    with_context: bool | None = None


def ask_spec(callees: Mapping[str, Callee]) -> ToolSpec:
    listed = (f"{c.name}: {c.description}" for c in callees.values() if c.description)
    properties = {
        "agent": {"type": "string", "enum": list(callees)},
        "prompt": {"type": "string"},
        "with_context": {"type": "boolean", "description": "Also send this conversation."},
    }
    return ToolSpec(
        RELAY_TOOL,
        "\n".join(("Ask another agent a question.", *listed)),
        {"type": "object", "properties": properties, "required": ["agent", "prompt"]},
    )


class AskTool(Struct, frozen=True):
    work: Work
    before_leaving: Callable[[], Awaitable[None]]

    @property
    def spec(self) -> ToolSpec:
        return ask_spec(self.work.session.agent.callees)

    def plan(self, arguments: Json) -> Action:
        ask, session = parse(arguments, _Arguments), self.work.session
        if ask.agent not in session.agent.callees:
            names = ", ".join(session.agent.callees)
            raise ToolError(f"There is no agent named {ask.agent[:80]}. The agents are: {names}.")
        if not ask.prompt.strip():
            raise ToolError("The prompt is empty. Write the question in it.")

        async def run(invocation: Invocation) -> Output:
            transcript = session.history.transcript() if ask.with_context else ""
            try:
                _, answer = await relay(
                    self.work, ask.agent, "tool", ask.prompt, transcript, self.before_leaving
                )
            except RelayFailed as failure:
                session.notify(str(failure))
                return Output(join(failure.partial, failure.context), str(failure))
            if answer.error:
                session.notify(answer.error)
            return Output(join(answer.text, answer.context))

        return Action(f"ask {ask.agent}", "think", run, subject=ask.agent)
