"""A session's model, as the option that ACP lets an editor show and change."""

from collections.abc import Iterable

from mmd.messages import Json
from mmd.session.state import Session

OPTION_ID = "model"


def config_options(session: Session, discovered: Iterable[str]) -> Json:
    """Offer the model in use, the agent file's, and those that are within this user's reach."""
    own = [str(session.agent.model)] if session.agent.model else []
    names = dict.fromkeys([session.record.model, *own, *discovered])
    option = {
        "id": OPTION_ID,
        "name": "Model",
        "category": "model",
        "type": "select",
        "currentValue": session.record.model,
        "options": [{"value": name, "name": name} for name in names],
    }
    return {"configOptions": [option]}
