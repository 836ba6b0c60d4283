"""Which model an agent gets."""

from mmclient import contract
from mmd.agent.lifecycle import FALLBACK_MODEL
from mmd.agent.runtime import Runtime
from mmd.config.model_choice import parse_model
from mmd.config.values import Agent, ModelChoice
from mmd.processes import ProcessEnv


async def choose_model(
    runtime: Runtime,
    agent: Agent,
    place: ProcessEnv,
    option: str | None = None,
    callers: ModelChoice | None = None,
) -> ModelChoice:
    if option:
        return parse_model(option, place.cwd)
    if choice := agent.model or callers:
        return choice
    if variable := place.env.get("MM_MODEL"):
        return parse_model(variable, place.cwd)
    users = await runtime.loader.default_model(contract.user_agent_file(place.env))
    return users or FALLBACK_MODEL
