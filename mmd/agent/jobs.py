"""What a client can have a session do: answer, run a slash command, or relay."""

from msgspec.structs import replace

from mmd.agent import commands
from mmd.agent.loop import answer
from mmd.agent.relay import relay
from mmd.agent.report import Answer
from mmd.agent.tickets import Ticket
from mmd.agent.work import Work
from mmd.errors import UsageError
from mmd.messages import AssistantMessage, UserMessage


async def take_prompt(work: Work, text: str, ticket: Ticket | None) -> Answer:
    """`ticket` is that of an `mm` inside a tree, which has no use of the user's commands."""
    require_question(text)
    name, argument = commands.split(text)
    if name.startswith(commands.ASK_PREFIX):
        return await _ask_by_command(work, name.removeprefix(commands.ASK_PREFIX), argument)
    if name in commands.COMMANDS and ticket is None:
        return await commands.run(work, name, argument)
    if ticket and ticket.holder != "callee":  # the relay to a callee is counted already
        ticket.work.budget.start_relay(work.session.lineage.depth)
    async with work.question() as question:
        return Answer(await answer(question, text))


def require_question(text: str) -> None:
    if not text.strip():
        raise UsageError("the question is empty")


async def ask_as_guest(work: Work, callee: str, prompt: str) -> Answer:
    """`mm --ask` from a tool: part of the question that its agent is already at work on."""
    _, reply = await relay(work, callee, "cli", prompt)
    return reply


async def ask_by_cli(work: Work, callee: str, prompt: str) -> Answer:
    async with work.question() as question:
        _, reply = await relay(question, callee, "cli", prompt)
        return reply


async def _ask_by_command(work: Work, callee: str, prompt: str) -> Answer:
    if not prompt:
        raise UsageError(f"write the question after /{commands.ASK_PREFIX}{callee}")
    async with work.question() as question:
        prompt, reply = await relay(question, callee, "command", prompt)
        work.session.entitle(prompt)
        work.session.history.add(UserMessage(prompt, reply.context or ""))
        work.session.history.add(AssistantMessage(reply.text or "(no answer)"))
        return replace(reply, context=None)
