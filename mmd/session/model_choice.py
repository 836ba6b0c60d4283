"""Which model an agent gets."""

from mmclient import contract
from mmd.config.loader import Loader
from mmd.config.model_choice import parse_model
from mmd.config.values import Agent, ModelChoice
from mmd.processes import ProcessEnv

FALLBACK_MODEL = ModelChoice("local")
"""This very object stands for "nothing was chosen", unlike a `local` that someone wrote."""


async def choose_model(
    loader: Loader,
    agent: Agent,
    process_env: ProcessEnv,
    option: str | None = None,
    callers: ModelChoice | None = None,
) -> ModelChoice:
    """Return the first of: the option's, the agent's, its caller's, MM_MODEL and the user's."""
    if option:
        return parse_model(option, process_env.cwd)
    if choice := agent.model or callers:
        return choice
    if variable := process_env.env.get("MM_MODEL"):
        return parse_model(variable, process_env.cwd)
    users = await loader.default_model(contract.user_agent_file(process_env.env))
    return users or FALLBACK_MODEL
