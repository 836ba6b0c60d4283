"""A session's system prompt and tools, put together at its first question."""

import msgspec

from mmd.config.values import Agent
from mmd.messages import join
from mmd.session.context import RunContext
from mmd.session.state import RequestPrefix
from mmd.tools.toolbox import open_toolbox

_PROMPT_WITHOUT_TOOLS = "You are a helpful assistant. Answer briefly."
_PROMPT_WITH_TOOLS = (
    "You are a helpful assistant. Answer general questions yourself, briefly. "
    "For the user's files and commands, use your tools, and write paths as the user does."
)


async def request_prefix(context: RunContext) -> RequestPrefix:
    """Return the session's prefix, which is built at its first question."""
    session, agent = context.session, context.session.agent
    if session.prefix is None:
        is_top = session.is_top
        toolbox = await open_toolbox(
            agent,
            session.process_env,
            session.scope,
            mcp=session.services.mcp,
            extra_servers=session.extra_servers,
            project_context=is_top if agent.project_context is None else agent.project_context,
            hidden_variables=session.key_variables,
            editor=session.tree.client.editor,
            emit=context.emit,
        )
        extra = {tool.spec.name: tool for tool in session.services.extra_tools(agent)}
        tools = {**toolbox.tools, **extra}
        specs = [tool.spec for tool in tools.values()]
        default = _PROMPT_WITH_TOOLS if toolbox.tools else _PROMPT_WITHOUT_TOOLS
        prompt = default if agent.system_prompt is None else agent.system_prompt
        system = join(prompt, toolbox.instructions, _schema_instructions(agent))
        session.prefix = RequestPrefix(toolbox, tools, system, specs)
    return session.prefix


def _schema_instructions(agent: Agent) -> str:
    if agent.output_schema is None:
        return ""
    schema = msgspec.json.encode(agent.output_schema).decode()
    return f"Your final answer is JSON that fits this schema, and nothing else:\n{schema}"
