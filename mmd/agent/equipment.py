"""A session's system prompt and tools, put together at its first question."""

import msgspec

from mmd.agent.ask_tool import ask_spec
from mmd.agent.session import Equipment
from mmd.agent.work import Work
from mmd.config.values import Agent
from mmd.messages import join
from mmd.tools.toolbox import open_toolbox

_PROMPT_WITHOUT_TOOLS = "You are a helpful assistant. Answer briefly."
_PROMPT_WITH_TOOLS = (
    "You are a helpful assistant. Answer general questions yourself, briefly. "
    "For the user's files and commands, use your tools, and write paths as the user does."
)


async def equip(work: Work) -> Equipment:
    session, agent = work.session, work.session.agent
    if session.equipment is None:
        is_top = not session.lineage.chain
        toolbox = await open_toolbox(
            agent,
            session.place,
            session.scope,
            mcp=session.runtime.mcp,
            extra_servers=session.extra_servers,
            project_context=is_top if agent.project_context is None else agent.project_context,
            hidden_variables=session.key_variables,
            editor=session.tree.client.editor,
            emit=work.emit,
        )
        specs = [tool.spec for tool in toolbox.tools.values()]
        if agent.callees:
            specs.append(ask_spec(agent.callees))
        default = _PROMPT_WITH_TOOLS if toolbox.tools else _PROMPT_WITHOUT_TOOLS
        prompt = default if agent.system_prompt is None else agent.system_prompt
        system = join(prompt, toolbox.instructions, _schema_instructions(agent))
        session.equipment = Equipment(toolbox, system, specs)
    return session.equipment


def _schema_instructions(agent: Agent) -> str:
    if agent.output_schema is None:
        return ""
    schema = msgspec.json.encode(agent.output_schema).decode()
    return f"Your final answer is JSON that fits this schema, and nothing else:\n{schema}"
