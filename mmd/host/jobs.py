"""What a client can have a session do: answer, run a slash command, or relay."""

from msgspec import Struct
from msgspec.structs import replace

from mmd.errors import Halted, Refused, UsageError
from mmd.host import commands
from mmd.messages import AssistantMessage, Image
from mmd.relay.relay import Via, relay
from mmd.session.context import RunContext
from mmd.session.recording import recorded_relay, recorded_turn
from mmd.session.report import Answer
from mmd.session.tokens import CallToken
from mmd.tools.project import load_user_skills
from mmd.turn.approvals import require_nested_relay
from mmd.turn.loop import Question, add_question, answer, filter_question


class Prompt(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()
    literal: bool = False
    """Whether the text is data, and so a question even if it starts with a slash."""


async def take_prompt(
    context: RunContext, prompt: Prompt, token: CallToken[RunContext] | None
) -> Answer:
    """Do what a prompt says. An `mm` inside a tree has a `token`, and no user's commands."""
    if not prompt.images:
        require_question(prompt.text)
    name, argument = ("", "") if prompt.literal else commands.split(prompt.text)
    if name.startswith(commands.ASK_PREFIX):
        if prompt.images:
            raise UsageError("a relay takes text only, and no image")
        return await _ask_by_command(context, name.removeprefix(commands.ASK_PREFIX), argument)
    if name in commands.COMMANDS and token is None:
        return await commands.run(context, name, argument)
    if name and token is None:
        session = context.session
        skills = await load_user_skills(session.agent, session.process_env, session.rules)
        if name in skills:
            prompt = replace(prompt, text=await skills[name].prompt(argument))
    if token and token.holder != "callee":  # the relay to a callee is counted already
        token.context.budget.start_relay(context.session.lineage.depth)
    async with recorded_turn(context) as turn:
        text = await answer(turn, Question(prompt.text, images=prompt.images))
    return Answer(text, is_json=context.session.agent.output_schema is not None)


def require_question(text: str) -> None:
    if not text.strip():
        raise UsageError("the question is empty")


async def ask_within_turn(context: RunContext, callee: str, prompt: str) -> Answer:
    """Relay for a tool's `mm --ask`, as part of the turn that its agent is already in."""
    await require_nested_relay(context, callee)
    _, reply = await _relay(context, callee, "cli", prompt)
    return reply


async def ask_by_cli(context: RunContext, callee: str, prompt: str) -> Answer:
    async with recorded_turn(context, callee) as turn:
        if not turn.session.is_top:
            await require_nested_relay(turn, callee)
        _, reply = await _relay(turn, callee, "cli", prompt)
    return reply


async def _ask_by_command(context: RunContext, callee: str, prompt: str) -> Answer:
    if not prompt:
        raise UsageError(f"write the question after /{commands.ASK_PREFIX}{callee}")
    async with recorded_turn(context, callee) as turn:
        if not turn.session.is_top:
            await require_nested_relay(turn, callee)
        prompt, reply = await _relay(turn, callee, "command", prompt)
        try:
            await _join_conversation(turn, prompt, reply)
        except Halted:
            raise
        except Refused as refusal:
            turn.session.notify(f"this relay is left out of the conversation, since {refusal}")
    return replace(reply, context=None)


async def _relay(context: RunContext, callee: str, via: Via, prompt: str) -> tuple[str, Answer]:
    async with recorded_relay(context.session, callee):
        return await relay(context, callee, via, prompt)


async def _join_conversation(context: RunContext, prompt: str, reply: Answer) -> None:
    """Add a relay for the caller's model to read. The answer may quote what a filter hides."""
    question = await filter_question(context, Question(prompt, reply.context or ""))
    answered = await filter_question(context, Question(reply.text or "(no answer)"))
    add_question(context, question)
    context.session.history.add(AssistantMessage(answered.text, relayed=True))
