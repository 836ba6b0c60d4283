"""The slash commands that the daemon runs, for the terminal and for editors alike."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct

from mmd.config.hook_events import EVENTS
from mmd.config.model_choice import parse_model
from mmd.errors import UsageError
from mmd.events import Text
from mmd.hooks.chain import matching
from mmd.messages import Usage
from mmd.session import lifecycle
from mmd.session.context import RunContext
from mmd.session.model_choice import choose_model
from mmd.session.report import Answer
from mmd.session.state import Session, Setup
from mmd.turn.compaction import compact
from mmd.undo import report
from mmd.undo.service import Action

ASK_PREFIX = "ask-"
_ASSUMED_WINDOW = 8192


class Command(Struct, frozen=True):
    description: str
    run: Callable[[RunContext, str], Awaitable[str]]
    hint: str | None = None


def split(text: str) -> tuple[str, str]:
    """Return the command that a prompt starts with, if any, and the rest."""
    if not text.startswith("/"):
        return "", text
    name, *rest = text.split(maxsplit=1)
    return name[1:], "".join(rest).strip()


async def run(context: RunContext, name: str, argument: str) -> Answer:
    command = COMMANDS[name]
    if argument and command.hint is None:
        raise UsageError(f"/{name} takes nothing after it")
    text = await command.run(context, argument)
    context.emit(Text(text))
    return Answer(text)


def switch_model(session: Session, name: str) -> None:
    """Change the model. The agent file's own keeps its address, key and parameters."""
    own = session.agent.model
    if own and name == str(own):
        session.switch_model(own, None)
    else:
        session.switch_model(parse_model(name, session.process_env.cwd), name)


async def _model(context: RunContext, argument: str) -> str:
    session = context.session
    if argument:
        switch_model(session, argument)
    return f"The model is {session.model_choice}."


async def _hooks(context: RunContext, argument: str) -> str:
    lines = [
        f"- {event}{f' `{hook.matcher.source}`' if hook.matcher else ''}: "
        f"`{hook.name}`, from `{hook.origin}`"
        for event in EVENTS
        for hook in (guard.hook for guard in matching(context.session.guards, event))
    ]
    return "\n".join(lines) or "There are no hooks."


async def _compact(context: RunContext, argument: str) -> str:
    session = context.session
    async with context.turn() as turn:
        turn.describe_span("/compact")
        before = session.history.tokens
        window = session.model.context_window or max(before * 4, _ASSUMED_WINDOW)
        if not await compact(turn, window):
            return "There is nothing to summarise."
        return f"The conversation went from about {before} tokens to {session.history.tokens}."


async def _usage(context: RunContext, argument: str) -> str:
    def line(agent: str, usage: Usage) -> str:
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        estimated = ", estimated" if usage.estimated else ""
        counts = f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        return f"- {agent}: {counts}{cost}{estimated}"

    used = context.session.tree.usage
    return "\n".join(line(*item) for item in used.items()) or "No tokens have been used yet."


async def _reload(context: RunContext, argument: str) -> str:
    session = context.session
    if session.agent.file is None:
        return "The built-in agent has no file to reload."
    team = await session.services.loader.load(session.agent.file)
    choice = await choose_model(
        session.services.loader, team.top, session.process_env, session.model_option
    )
    policy = await session.services.loader.policy(session.process_env.env)
    await lifecycle.reconfigure(session, Setup(team, team.top, choice, session.lineage, policy))
    return f"Reloaded `{session.agent.file}`."


async def _undo(action: Action, context: RunContext, argument: str) -> str:
    session = context.session
    if not session.journal.saves:
        raise UsageError(f"/{action} needs a record of the changes, and --no-save keeps none")
    return report.markdown(await session.services.undo.perform(session.id, action))


COMMANDS = {
    "diff": Command("Show what the last question changed", partial(_undo, "diff")),
    "undo": Command("Take back the last question's changes", partial(_undo, "undo")),
    "redo": Command("Return the changes that /undo took back", partial(_undo, "redo")),
    "model": Command("Show the model, or change it for this session", _model, "provider/name"),
    "hooks": Command("List the hooks in force", _hooks),
    "compact": Command("Summarise the conversation to make room", _compact),
    "usage": Command("Show each agent's tokens and cost", _usage),
    "reload": Command("Read the agent files and modules again", _reload),
}
